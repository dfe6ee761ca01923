#include "kernelproto/output.h"

#include <inttypes.h>

#include "kernelproto/clip.h"
#include "kernelproto/collector.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"

/* The most that a body adds around its values. */
#define BODY_PUNCTUATION_BYTES sizeof("{\"ename\":,\"evalue\":,\"traceback\":}")

const char *kp_output_name(kp_output_kind kind)
{
    static const char *const names[] = {
        [KP_OUTPUT_STDOUT] = "stdout",        [KP_OUTPUT_STDERR] = "stderr",
        [KP_OUTPUT_DISPLAY] = "display_data", [KP_OUTPUT_RESULT] = "execute_result",
        [KP_OUTPUT_ERROR] = "error",          [KP_OUTPUT_UPDATE] = "update_display_data",
        [KP_OUTPUT_CLEAR] = "clear_output",
    };
    return names[kind];
}

static bool is_string(kp_span value)
{
    return kp_json_type_of(value) == KP_JSON_STRING;
}

/* IPython passes on whatever the user gave as a flag or an id, and nbclient tests its truth. */
static bool is_truthy(kp_span value)
{
    return kp_json_is_true(value) || kp_json_inside(value).size ||
           (kp_json_type_of(value) == KP_JSON_NUMBER && !kp_span_is(value, "0"));
}

int64_t kp_output_read_count(kp_span value)
{
    int64_t count = -1;
    return kp_json_read_integer(value, &count) && count >= 0 ? count : -1;
}

void kp_output_write_count(int64_t count, kp_buffer *out)
{
    if (count < 0)
        kp_buffer_add_text(out, ",\"execution_count\":null");
    else
        kp_buffer_format(out, ",\"execution_count\":%" PRId64, count);
}

static bool parse_stream(kp_span content, kp_output *out)
{
    kp_span found[2];
    kp_json_pick(content, (const char *const[]){"name", "text"}, 2, found);
    bool is_stderr = kp_json_is(found[0], "stderr");
    if ((!is_stderr && !kp_json_is(found[0], "stdout")) || !is_string(found[1]))
        return false;
    *out = (kp_output){.kind = is_stderr ? KP_OUTPUT_STDERR : KP_OUTPUT_STDOUT, .text = found[1]};
    return true;
}

static bool parse_bundle(kp_span content, kp_output_kind kind, kp_output *out)
{
    static const char *const members[] = {"data", "metadata", "transient", "execution_count"};
    kp_span found[4];
    kp_json_pick(content, members, 4, found);
    if (kp_json_type_of(found[0]) != KP_JSON_OBJECT)
        return false;
    kp_span id = kp_json_get(found[2], "display_id");
    *out = (kp_output){
        .kind = kind,
        .data = found[0],
        .metadata = kp_json_type_of(found[1]) == KP_JSON_OBJECT ? found[1] : KP_SPAN("{}"),
        .display_id = is_truthy(id) ? id : KP_SPAN(""),
        .execution_count = kp_output_read_count(found[3]),
    };
    return true;
}

bool kp_output_parse_error(kp_span content, kp_output *out)
{
    kp_span found[3], line;
    kp_json_pick(content, (const char *const[]){"ename", "evalue", "traceback"}, 3, found);
    if (!is_string(found[0]) || !is_string(found[1]) || kp_json_type_of(found[2]) != KP_JSON_ARRAY)
        return false;
    for (size_t cursor = 0; kp_json_next(found[2], &cursor, NULL, &line);)
        if (!is_string(line))
            return false;
    *out = (kp_output){
        .kind = KP_OUTPUT_ERROR, .ename = found[0], .evalue = found[1], .traceback = found[2]};
    return true;
}

bool kp_output_parse(const kp_message *message, kp_output *out)
{
    static const kp_output_kind bundles[] = {KP_OUTPUT_DISPLAY, KP_OUTPUT_RESULT, KP_OUTPUT_UPDATE};
    kp_span content = message->parts.content;
    if (message->channel != KP_IOPUB)
        return false;
    if (kp_message_is(message, "stream"))
        return parse_stream(content, out);
    for (size_t i = 0; i < sizeof bundles / sizeof *bundles; i++)
        if (kp_message_is(message, kp_output_name(bundles[i])))
            return parse_bundle(content, bundles[i], out);
    if (kp_message_is(message, kp_output_name(KP_OUTPUT_ERROR)))
        return kp_output_parse_error(content, out);
    if (!kp_message_is(message, kp_output_name(KP_OUTPUT_CLEAR)))
        return false;
    *out = (kp_output){.kind = KP_OUTPUT_CLEAR, .wait = is_truthy(kp_json_get(content, "wait"))};
    return true;
}

static void write_member(const char *before, kp_span value, kp_buffer *out)
{
    kp_buffer_add_text(out, before);
    kp_json_write_line(out, value);
}

static unsigned long long decoded_size(kp_span inside)
{
    char chunk[4096];
    unsigned long long total = 0;
    for (size_t size; (size = kp_json_decode(&inside, chunk, sizeof chunk));)
        total += size;
    return total;
}

/* Appends a string that keeps about `size` of the escaped bytes in `inside`, from both ends. */
static void write_clipped(const char *before, kp_span inside, size_t size, kp_buffer *out)
{
    kp_buffer_format(out, "%s\"", before);
    if (inside.size > size) {
        kp_span head = kp_json_head(inside, size / 2);
        inside = kp_span_slice(inside, head.size, inside.size);
        kp_span gap = kp_json_head(inside, inside.size - size / 2);
        inside = kp_span_slice(inside, gap.size, inside.size);
        kp_buffer_add(out, head);
        kp_buffer_format(out, "\\n" KP_CLIP_NOTE "\\n", decoded_size(gap));
    }
    kp_buffer_add(out, inside);
    kp_buffer_add_text(out, "\"");
}

/* Appends the lines of a traceback as the inside of one string. */
static void join_lines(kp_span traceback, kp_buffer *out)
{
    kp_span line, separator = KP_SPAN("");
    for (size_t cursor = 0; kp_json_next(traceback, &cursor, NULL, &line);) {
        kp_buffer_add(out, separator);
        kp_buffer_add(out, kp_json_inside(line));
        separator = KP_SPAN("\\n");
    }
}

static void write_cut_error(const kp_output *error, size_t size, kp_buffer *out)
{
    kp_buffer_auto lines = {0};
    join_lines(error->traceback, &lines);
    write_clipped("{\"ename\":", kp_json_inside(error->ename), size / 4, out);
    write_clipped(",\"evalue\":", kp_json_inside(error->evalue), size / 4, out);
    write_clipped(",\"traceback\":[", kp_buffer_span(&lines), size / 2, out);
    kp_buffer_add_text(out, "]}");
}

static void write_cut_bundle(const kp_output *output, size_t size, kp_buffer *out)
{
    kp_span plain = kp_json_get(output->data, "text/plain");
    if (is_string(plain))
        write_clipped("{\"data\":{\"text/plain\":", kp_json_inside(plain), size, out);
    else
        kp_buffer_format(out, "{\"data\":{\"text/plain\":\"" KP_CLIP_NOTE "\"",
                         (unsigned long long)output->data.size);
    kp_buffer_add_text(out, "},\"metadata\":{}}");
}

static void write_bundle(const char *before, const kp_output *output, kp_buffer *out)
{
    kp_buffer_add_text(out, before);
    write_member("\"data\":", output->data, out);
    write_member(",\"metadata\":", output->metadata, out);
}

bool kp_output_write_body(const kp_output *output, size_t room, size_t cut_bytes, kp_buffer *out)
{
    bool error = output->kind == KP_OUTPUT_ERROR;
    size_t size = BODY_PUNCTUATION_BYTES + output->data.size + output->metadata.size +
                  output->ename.size + output->evalue.size + output->traceback.size;
    if (size > room && size > cut_bytes) {
        (error ? write_cut_error : write_cut_bundle)(output, cut_bytes, out);
        return false;
    }
    (void)kp_buffer_reserve(out, size); /* The status keeps a failure. */
    if (error) {
        write_member("{\"ename\":", output->ename, out);
        write_member(",\"evalue\":", output->evalue, out);
        write_member(",\"traceback\":", output->traceback, out);
    } else {
        write_bundle("{", output, out);
    }
    kp_buffer_add_text(out, "}");
    return true;
}

void kp_output_write_traceback(const kp_output *error, kp_buffer *out)
{
    kp_buffer_auto joined = {0}, coloured = {0};
    kp_buffer_add_text(&joined, "\"");
    join_lines(error->traceback, &joined);
    kp_buffer_add_text(&joined, "\"");
    kp_json_read_string(&coloured, kp_buffer_span(&joined));
    kp_buffer_fail(out, joined.status ? joined.status : coloured.status);
    kp_text_strip_escapes(out, kp_buffer_span(&coloured));
}

void kp_output_write_error(const kp_output *error, kp_buffer *out)
{
    kp_buffer_auto traceback = {0};
    kp_output_write_traceback(error, &traceback);
    kp_buffer_fail(out, traceback.status);
    write_member("\"ename\":", error->ename, out);
    write_member(",\"evalue\":", error->evalue, out);
    kp_buffer_add_text(out, ",\"traceback\":");
    kp_json_write_string(out, kp_buffer_span(&traceback));
}

bool kp_event_write(const kp_message *message, kp_buffer *out)
{
    kp_output output;
    if (!kp_output_parse(message, &output))
        return false;
    kp_buffer_format(out, "{\"type\":\"%s\",", kp_output_name(output.kind));
    if (output.kind < KP_STREAMS)
        write_member("\"text\":", output.text, out);
    else if (output.kind == KP_OUTPUT_ERROR)
        kp_output_write_error(&output, out);
    else if (output.kind == KP_OUTPUT_CLEAR)
        kp_buffer_add_text(out, output.wait ? "\"wait\":true" : "\"wait\":false");
    else
        write_bundle("", &output, out);
    if (output.kind == KP_OUTPUT_RESULT)
        kp_output_write_count(output.execution_count, out);
    else if (output.display_id.size)
        write_member(",\"display_id\":", output.display_id, out);
    kp_buffer_add_text(out, "}");
    return true;
}
