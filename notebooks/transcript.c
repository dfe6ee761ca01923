#include "notebooks/transcript.h"

#include <inttypes.h>

#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

static void write_text(kp_buffer *out, const char *before, kp_span text)
{
    kp_buffer_add_text(out, before);
    kp_json_write_string(out, text);
}

/* Writes a cell up to the inside of its metadata. */
static void open_cell(nb_transcript *transcript, const char *type, kp_span source)
{
    kp_buffer *out = &transcript->json;
    kp_buffer_add_text(out, transcript->cells++ ? "," : "");
    kp_buffer_format(out, "{\"cell_type\":\"%s\",\"id\":\"cell-%zu\"", type, transcript->cells);
    write_text(out, ",\"source\":", source);
    kp_buffer_add_text(out, ",\"metadata\":{");
}

static void add_note(nb_transcript *transcript, kp_span markdown)
{
    open_cell(transcript, "markdown", markdown);
    kp_buffer_add_text(&transcript->json, "}}");
}

void nb_transcript_begin(nb_transcript *transcript, const nb_kernel *kernel, const char *session,
                         int64_t omitted)
{
    kp_buffer *out = &transcript->json;
    kp_buffer_format(out, "{\"nbformat\":4,\"nbformat_minor\":%d,", NB_MINOR_WITH_IDS);
    write_text(out, "\"metadata\":{\"kernelspec\":{\"name\":", kp_span_of(kernel->name));
    write_text(out, ",\"display_name\":", kp_span_of(kernel->display_name));
    write_text(out, ",\"language\":", kp_span_of(kernel->language));
    write_text(out, "},\"language_info\":{\"name\":", kp_span_of(kernel->language));
    write_text(out, "},\"cellgate\":{\"session\":", kp_span_of(session));
    kp_buffer_format(out, ",\"omitted_cells\":%" PRId64 "}},\"cells\":[", omitted);
    if (!omitted)
        return;
    kp_buffer_auto note = {0};
    kp_buffer_format(&note,
                     "*Cells that this session ran but the history does not hold: %" PRId64 ".*",
                     omitted);
    add_note(transcript, kp_buffer_span(&note));
}

enum { STATUS, OUTPUTS, ERROR, COUNT, STATE_LOST, MEMBERS };

void nb_transcript_add(nb_transcript *transcript, const nb_past_cell *cell)
{
    static const char *const members[] = {"status", "outputs", "error", "execution_count",
                                          "state_lost"};
    static const char *const in_outputs[] = {"stdout", "stderr",          "result", "outputs",
                                             "error",  "execution_count", NULL};
    kp_buffer *out = &transcript->json;
    kp_span found[MEMBERS];
    kp_json_pick(cell->result, members, MEMBERS, found);
    bool raised = kp_json_is(found[STATUS], "error");
    bool stopped = !raised && !kp_json_is(found[STATUS], "ok");
    bool lost = kp_json_is_true(found[STATE_LOST]);
    if (lost && !stopped)
        add_note(transcript, KP_SPAN("*The variables were lost before the next cell.*"));
    open_cell(transcript, "code", cell->code);
    /* So that the notebook can be run again to its end. */
    kp_buffer_add_text(out, raised ? "\"tags\":[\"raises-exception\"]," : "");
    kp_buffer_add_text(out, "\"cellgate\":{");
    nb_members_write(cell->result, in_outputs, out);
    char date[KP_DATE_SIZE];
    kp_date_format(cell->ended_unix_us, date);
    write_text(out, "\"door\":", cell->door);
    kp_buffer_format(out, ",\"ended_at\":\"%s\"}},\"execution_count\":", date);
    kp_buffer_add(out, found[COUNT].size ? found[COUNT] : KP_SPAN("null"));
    kp_buffer_add_text(out, ",\"outputs\":");
    nb_outputs_write_with_error(found[OUTPUTS].size ? found[OUTPUTS] : KP_SPAN("[]"),
                                stopped ? found[ERROR] : KP_SPAN(""), out);
    kp_buffer_add_text(out, "}");
    if (lost && stopped)
        add_note(transcript, KP_SPAN("*The variables were lost here.*"));
}

void nb_transcript_end(nb_transcript *transcript)
{
    kp_buffer_add_text(&transcript->json, "]}");
}
