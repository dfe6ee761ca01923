#include "kernelproto/collector.h"

#include <stdlib.h>
#include <string.h>

#include "kernelproto/outputlist.h"
#include "kernelproto/rawjson.h"

/* Who named the error. Nobody overrules a source further down. */
typedef enum { FROM_IOPUB, FROM_REPLY, FROM_CALLER } error_source;

typedef struct {
    kp_clip *whole;
    /* The text since the outputs were last cleared. Until they are, `whole` serves them too. */
    kp_clip *shown;
} stream;

struct kp_collector {
    kp_collector_limits limits;
    kp_progress progress;
    stream streams[KP_STREAMS];
    kp_output_list *outputs;
    kp_buffer result, error; /* Bodies, as kp_output_write_body makes them, or empty. */
    error_source error_source;
    bool cleared, clear_pending;
};

kp_collector *kp_collector_new(const kp_collector_limits *limits)
{
    kp_collector *collector = calloc(1, sizeof *collector);
    if (!collector)
        return NULL;
    collector->limits = *limits;
    collector->progress.execution_count = -1;
    collector->outputs = kp_output_list_new(limits);
    for (size_t i = 0; i < KP_STREAMS; i++)
        collector->streams[i].whole = kp_clip_new(limits->stream_bytes);
    if (!collector->outputs || !collector->streams[0].whole || !collector->streams[1].whole)
        kp_collector_destroy(&collector);
    return collector;
}

void kp_collector_destroy(kp_collector **collector_p)
{
    kp_collector *collector = *collector_p;
    if (!collector)
        return;
    kp_output_list_destroy(&collector->outputs);
    for (size_t i = 0; i < KP_STREAMS; i++) {
        kp_clip_destroy(&collector->streams[i].whole);
        kp_clip_destroy(&collector->streams[i].shown);
    }
    kp_buffer_release(&collector->result);
    kp_buffer_release(&collector->error);
    free(collector);
    *collector_p = NULL;
}

enum { FLAGS = 8 };

static void list_flags(kp_collector *collector, bool *flags[FLAGS])
{
    kp_progress *progress = &collector->progress;
    bool *all[FLAGS] = {&progress->busy,     &progress->idle,          &progress->replied,
                        &progress->aborted,  &progress->failed,        &progress->truncated,
                        &collector->cleared, &collector->clear_pending};
    memcpy((void *)flags, (void *)all, sizeof all);
}

void kp_collector_save(const kp_collector *collector, kp_buffer *out)
{
    bool *flags[FLAGS];
    list_flags((kp_collector *)collector, flags);
    for (size_t i = 0; i < FLAGS; i++)
        kp_serial_put_number(out, *flags[i]);
    kp_serial_put_number(out, (uint64_t)collector->progress.execution_count);
    kp_serial_put_number(out, collector->error_source);
    kp_serial_put_bytes(out, kp_buffer_span(&collector->result));
    kp_serial_put_bytes(out, kp_buffer_span(&collector->error));
    for (size_t i = 0; i < KP_STREAMS; i++) {
        kp_clip_save(collector->streams[i].whole, out);
        kp_clip_save(collector->streams[i].shown, out);
    }
    kp_output_list_save(collector->outputs, out);
}

kp_collector *kp_collector_load(const kp_collector_limits *limits, kp_serial *in)
{
    kp_collector *collector = kp_collector_new(limits);
    in->failed |= !collector;
    if (!collector)
        return NULL;
    bool *flags[FLAGS];
    list_flags(collector, flags);
    for (size_t i = 0; i < FLAGS; i++)
        *flags[i] = kp_serial_number(in);
    collector->progress.execution_count = (int64_t)kp_serial_number(in);
    collector->error_source = (error_source)kp_serial_below(in, FROM_CALLER + 1);
    kp_buffer_add(&collector->result, kp_serial_bytes(in));
    kp_buffer_add(&collector->error, kp_serial_bytes(in));
    const kp_clip *shown[KP_STREAMS];
    for (size_t i = 0; i < KP_STREAMS; i++) {
        stream *each = &collector->streams[i];
        kp_clip_destroy(&each->whole);
        each->whole = kp_clip_load(in);
        each->shown = kp_clip_load(in);
        shown[i] = collector->cleared ? each->shown : each->whole;
        in->failed |= !each->whole;
    }
    kp_output_list_load(collector->outputs, shown, in);
    if (in->failed)
        kp_collector_destroy(&collector);
    return collector;
}

static void clear(kp_collector *collector)
{
    kp_output_list_clear(collector->outputs);
    for (size_t i = 0; i < KP_STREAMS; i++)
        kp_clip_destroy(&collector->streams[i].shown);
    collector->cleared = true;
}

static void add_text(kp_collector *collector, kp_output_kind kind, kp_span value)
{
    stream *target = &collector->streams[kind];
    if (collector->cleared && !target->shown)
        target->shown = kp_clip_new(collector->limits.stream_bytes);
    const kp_clip *shown = collector->cleared ? target->shown : target->whole;
    uint64_t start = shown ? kp_clip_total(shown) : 0;
    kp_span rest = kp_json_inside(value);
    char chunk[16384];
    for (size_t size; (size = kp_json_decode(&rest, chunk, sizeof chunk));) {
        kp_clip_add(target->whole, (kp_span){chunk, size});
        if (target->shown)
            kp_clip_add(target->shown, (kp_span){chunk, size});
    }
    if (shown)
        kp_output_list_add_stream(collector->outputs, kind, shown, start);
    if (!shown || kp_clip_truncated(shown) || kp_clip_truncated(target->whole))
        collector->progress.truncated = true;
}

/* The result and the error outlive a clearing, so they are kept apart from the outputs. */
static void keep(kp_collector *collector, const kp_output *output, kp_buffer *body)
{
    size_t limit = collector->limits.output_bytes;
    kp_buffer_release(body);
    bool whole = kp_output_write_body(output, limit, kp_output_list_cut_bytes(limit), body);
    if (!whole || body->status)
        collector->progress.truncated = true;
    if (body->status)
        kp_buffer_release(body);
}

static void keep_result(kp_collector *collector, const kp_output *result)
{
    kp_span plain = kp_json_get(result->data, "text/plain");
    kp_buffer_release(&collector->result);
    if (kp_json_type_of(plain) != KP_JSON_STRING)
        return;
    kp_buffer_auto data = {0};
    kp_buffer_add_text(&data, "{\"text/plain\":");
    kp_buffer_add(&data, plain);
    kp_buffer_add_text(&data, "}");
    kp_output text = {.kind = KP_OUTPUT_RESULT,
                      .data = data.status ? result->data : kp_buffer_span(&data),
                      .metadata = KP_SPAN("{}")};
    keep(collector, &text, &collector->result);
}

static void keep_error(kp_collector *collector, const kp_output *error, error_source source)
{
    if (source < collector->error_source)
        return;
    collector->error_source = source;
    keep(collector, error, &collector->error);
}

static void note_count(kp_collector *collector, int64_t count)
{
    if (count >= 0)
        collector->progress.execution_count = count;
}

static void add_output(kp_collector *collector, const kp_output *output)
{
    if (output->kind == KP_OUTPUT_UPDATE) {
        kp_output_list_update(collector->outputs, output);
        return;
    }
    if (output->kind == KP_OUTPUT_CLEAR) {
        if (output->wait)
            collector->clear_pending = true;
        else
            clear(collector);
        return;
    }
    if (collector->clear_pending)
        clear(collector);
    collector->clear_pending = false;
    if (output->kind < KP_STREAMS)
        add_text(collector, output->kind, output->text);
    else
        kp_output_list_add(collector->outputs, output);
    if (output->kind == KP_OUTPUT_RESULT) {
        keep_result(collector, output);
        note_count(collector, output->execution_count);
    } else if (output->kind == KP_OUTPUT_ERROR) {
        keep_error(collector, output, FROM_IOPUB);
        /* Code can show an error and go on, so a reply that is here already stands. */
        if (!collector->progress.replied)
            collector->progress.failed = true;
    }
}

static void add_reply(kp_collector *collector, kp_span content)
{
    kp_progress *progress = &collector->progress;
    kp_span found[2];
    kp_json_pick(content, (const char *const[]){"status", "execution_count"}, 2, found);
    progress->replied = true;
    progress->aborted = kp_json_is(found[0], "aborted") || kp_json_is(found[0], "abort");
    progress->failed = kp_json_is(found[0], "error");
    note_count(collector, kp_output_read_count(found[1]));
    kp_output error;
    if (progress->failed && kp_output_parse_error(content, &error))
        keep_error(collector, &error, FROM_REPLY);
}

void kp_collector_add(kp_collector *collector, const kp_message *message)
{
    kp_span content = message->parts.content;
    kp_output output;
    if (message->channel == KP_SHELL && kp_message_is(message, "execute_reply"))
        add_reply(collector, content);
    if (message->channel != KP_IOPUB)
        return;
    if (kp_message_is_status(message, "busy"))
        collector->progress.busy = true;
    else if (kp_message_is_status(message, "idle"))
        collector->progress.idle = true;
    else if (kp_message_is(message, "execute_input"))
        note_count(collector, kp_output_read_count(kp_json_get(content, "execution_count")));
    else if (kp_output_parse(message, &output))
        add_output(collector, &output);
}

void kp_collector_mark_loss(kp_collector *collector, const char *note)
{
    collector->progress.truncated = true;
    kp_span text = kp_span_of(note);
    kp_buffer_auto line = {0}, value = {0};
    kp_buffer_add(&line, text);
    if (text.size && text.data[text.size - 1] != '\n')
        kp_buffer_add_text(&line, "\n");
    kp_json_write_string(&value, kp_buffer_span(&line));
    if (line.size && !value.status)
        add_output(collector,
                   &(kp_output){.kind = KP_OUTPUT_STDERR, .text = kp_buffer_span(&value)});
}

void kp_collector_set_error(kp_collector *collector, const char *ename, const char *evalue)
{
    kp_buffer_auto name = {0}, value = {0};
    kp_json_write_string(&name, kp_span_of(ename));
    kp_json_write_string(&value, kp_span_of(evalue));
    kp_output error = {.kind = KP_OUTPUT_ERROR,
                       .ename = name.status ? KP_SPAN("\"\"") : kp_buffer_span(&name),
                       .evalue = value.status ? KP_SPAN("\"\"") : kp_buffer_span(&value),
                       .traceback = KP_SPAN("[]")};
    keep_error(collector, &error, FROM_CALLER);
}

kp_progress kp_collector_progress(const kp_collector *collector)
{
    kp_progress progress = collector->progress;
    progress.failed |= collector->error_source == FROM_CALLER;
    progress.truncated |= kp_output_list_truncated(collector->outputs);
    return progress;
}

size_t kp_collector_size(const kp_collector *collector)
{
    size_t size = sizeof *collector + kp_output_list_size(collector->outputs) +
                  collector->result.capacity + collector->error.capacity;
    for (size_t i = 0; i < KP_STREAMS; i++)
        size +=
            kp_clip_size(collector->streams[i].whole) + kp_clip_size(collector->streams[i].shown);
    return size;
}

/* A JSON string, or empty. */
static kp_span result_of(const kp_collector *collector)
{
    return kp_json_get(kp_json_get(kp_buffer_span(&collector->result), "data"), "text/plain");
}

static bool error_of(const kp_collector *collector, kp_output *error)
{
    if (!kp_collector_progress(collector).failed)
        return false;
    /* A reply may say that the cell failed and nothing more. */
    return kp_output_parse_error(kp_buffer_span(&collector->error), error) ||
           kp_output_parse_error(KP_SPAN("{\"ename\":\"Error\",\"evalue\":\"\",\"traceback\":[]}"),
                                 error);
}

bool kp_collector_write_text(const kp_collector *collector, kp_field field, kp_buffer *out)
{
    if (field == KP_STDOUT || field == KP_STDERR) {
        kp_output_kind kind = field == KP_STDOUT ? KP_OUTPUT_STDOUT : KP_OUTPUT_STDERR;
        kp_clip_write(collector->streams[kind].whole, out);
        return true;
    }
    if (field == KP_RESULT)
        return kp_json_read_string(out, result_of(collector));
    kp_output error;
    if (!error_of(collector, &error))
        return false;
    if (field != KP_TRACEBACK)
        return kp_json_read_string(out, field == KP_ENAME ? error.ename : error.evalue);
    kp_output_write_traceback(&error, out);
    return true;
}

void kp_collector_write_outputs(const kp_collector *collector, kp_buffer *out)
{
    kp_output_list_write(collector->outputs, out);
}

void kp_collector_list_displays(const kp_collector *collector,
                                void (*visit)(void *context, size_t index, kp_span display_id),
                                void *context)
{
    kp_output_list_displays(collector->outputs, visit, context);
}

void kp_collector_write_error(const kp_collector *collector, kp_buffer *out)
{
    kp_output error;
    if (!error_of(collector, &error)) {
        kp_buffer_add_text(out, "null");
        return;
    }
    kp_buffer_add_text(out, "{");
    kp_output_write_error(&error, out);
    kp_buffer_add_text(out, "}");
}

static void write_stream_member(const kp_collector *collector, kp_output_kind kind, kp_buffer *out)
{
    kp_buffer_auto text = {0};
    kp_clip_write(collector->streams[kind].whole, &text);
    kp_buffer_fail(out, text.status);
    kp_buffer_format(out, "\"%s\":", kp_output_name(kind));
    kp_json_write_string(out, kp_buffer_span(&text));
    kp_buffer_add_text(out, ",");
}

void kp_collector_write_members(const kp_collector *collector, kp_buffer *out)
{
    write_stream_member(collector, KP_OUTPUT_STDOUT, out);
    write_stream_member(collector, KP_OUTPUT_STDERR, out);
    kp_span result = result_of(collector);
    kp_buffer_add_text(out, "\"result\":");
    kp_buffer_add(out, result.size ? result : KP_SPAN("null"));
    kp_buffer_add_text(out, ",\"outputs\":");
    kp_collector_write_outputs(collector, out);
    kp_buffer_add_text(out, ",\"error\":");
    kp_collector_write_error(collector, out);
    kp_progress progress = kp_collector_progress(collector);
    kp_output_write_count(progress.execution_count, out);
    kp_buffer_add_text(out, progress.truncated ? ",\"truncated\":true" : ",\"truncated\":false");
}
