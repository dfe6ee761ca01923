#include "gateway/doors/mcp/content.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gateway/base/media.h"
#include "gateway/base/memory.h"
#include "kernelproto/clip.h"
#include "kernelproto/text.h"

/* Model providers refuse a whole conversation that holds a larger image. */
#define MAX_IMAGE_PIXELS 8000

void gw_mcp_content_release(gw_mcp_content *content)
{
    kp_buffer_release(&content->text);
    kp_buffer_release(&content->attachments);
    for (size_t i = 0; i < GW_MCP_MAX_IMAGES; i++)
        kp_buffer_release(&content->smaller[i]);
}

static void start_line(kp_buffer *text)
{
    if (text->size && text->data[text->size - 1] != '\n')
        kp_buffer_add_text(text, "\n");
}

void gw_mcp_content_say(gw_mcp_content *content, const char *format, ...)
{
    char line[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    start_line(&content->text);
    kp_buffer_format(&content->text, "%s\n", line);
}

/* NULL, or why it is not shown. The type is judged by the bytes, whatever the kernel says. */
static const char *attach_image(gw_mcp_content *self, kp_span bytes)
{
    const char *type = gw_image_type(bytes);
    if (!type)
        return "it is not a PNG, JPEG, GIF or WebP image";
    if (self->image_count == GW_MCP_MAX_IMAGES)
        return "there are too many for one call";
    if (bytes.size > GW_MCP_BINARY_BYTES - self->image_bytes ||
        gw_image_longest_side(bytes) > MAX_IMAGE_PIXELS)
        return "it is too large. Lower its size or dpi, use JPEG, or show fewer at once";
    self->image_count++;
    self->image_bytes += bytes.size;
    kp_buffer_format(&self->attachments, ",{\"type\":\"image\",\"mimeType\":\"%s\",\"data\":\"",
                     type);
    gw_base64_write(bytes, &self->attachments);
    kp_buffer_add_text(&self->attachments, "\"}");
    return NULL;
}

/* Puts the next image's smaller copy in its place, if it has one. */
static bool take_smaller(gw_mcp_content *self, kp_span *bytes)
{
    if (!gw_image_type(*bytes) || self->images_seen == GW_MCP_MAX_IMAGES)
        return false;
    kp_span smaller = kp_buffer_span(&self->smaller[self->images_seen++]);
    *bytes = smaller.size ? smaller : *bytes;
    return smaller.size;
}

/* Adds what a terminal would leave on the screen: no colours, and a progress bar's last state. */
static void add_visible(kp_clip *clip, kp_span raw)
{
    kp_buffer_auto plain = {0};
    kp_text_strip_escapes(&plain, raw);
    kp_span text = kp_buffer_span(&plain);
    size_t start = 0;
    for (size_t i = 0; i < text.size; i++) {
        /* The byte after the last is the buffer's NUL. */
        char next = text.data[i + 1];
        if (text.data[i] == '\r' && next && next != '\n' && next != '\r')
            start = i + 1;
        if (text.data[i] == '\n' || i + 1 == text.size) {
            kp_clip_add(clip, kp_span_slice(text, start, i + 1));
            start = i + 1;
        }
    }
}

/* Output on its way into a result. */
typedef struct {
    kp_clip *clip;
    bool mid_line, in_stderr;
} page;

static void page_add(page *self, kp_span text, bool on_new_line)
{
    if (!text.size)
        return;
    if (on_new_line && self->mid_line)
        kp_clip_add(self->clip, KP_SPAN("\n"));
    add_visible(self->clip, text);
    self->mid_line = text.data[text.size - 1] != '\n';
}

static void page_add_stream(page *self, kp_span string, bool is_stderr)
{
    kp_buffer_auto text = {0};
    if (!kp_json_read_string(&text, string) || !text.size)
        return;
    if (is_stderr != self->in_stderr)
        page_add(self, is_stderr ? KP_SPAN("[stderr]\n") : KP_SPAN("[stdout]\n"), true);
    self->in_stderr = is_stderr;
    page_add(self, kp_buffer_span(&text), true);
}

/* True if something was left out. */
static bool page_end(page *self, gw_mcp_content *content)
{
    bool trimmed = kp_clip_truncated(self->clip);
    if (kp_clip_total(self->clip))
        start_line(&content->text);
    kp_clip_write(self->clip, &content->text);
    kp_clip_destroy(&self->clip);
    return trimmed;
}

static void add_display(gw_mcp_content *self, page *outputs, kp_span data)
{
    kp_buffer_auto bytes = {0}, text = {0};
    const gw_picture_format *format = gw_bundle_read_picture(data, &bytes);
    if (!format) {
        gw_bundle_write_text(data, &text);
    } else {
        kp_span image = kp_buffer_span(&bytes);
        bool scaled = take_smaller(self, &image);
        const char *refusal = attach_image(self, image);
        if (refusal)
            kp_buffer_format(&text, "[An image is not shown: %s.]\n", refusal);
        else
            kp_buffer_format(&text, "[Image %zu%s]\n", self->image_count,
                             scaled ? ", scaled down" : "");
    }
    if (outputs->in_stderr)
        page_add(outputs, KP_SPAN("[output]\n"), true);
    outputs->in_stderr = false;
    page_add(outputs, kp_buffer_span(&text), true);
}

static void page_add_error_output(page *self, kp_span output)
{
    kp_buffer_auto summary = {0};
    kp_json_read_string(&summary, kp_json_get(output, "ename"));
    kp_buffer_add_text(&summary, ": ");
    kp_json_read_string(&summary, kp_json_get(output, "evalue"));
    kp_buffer_add_text(&summary, "\n");
    page_add(self, kp_buffer_span(&summary), true);
}

/* A cell that succeeded can have errors among its outputs, as when a figure cannot be drawn. */
static bool add_outputs(gw_mcp_content *self, kp_span list, bool succeeded)
{
    page outputs = {.clip = gw_must(kp_clip_new(GW_MCP_TEXT_BYTES))};
    kp_span output;
    for (size_t cursor = 0; kp_json_next(list, &cursor, NULL, &output);) {
        static const char *const names[] = {"name", "text", "data", "ename"};
        kp_span members[4];
        kp_json_pick(output, names, 4, members);
        if (members[2].size)
            add_display(self, &outputs, members[2]);
        else if (members[3].size && succeeded)
            page_add_error_output(&outputs, output);
        else
            page_add_stream(&outputs, members[1], kp_json_is(members[0], "stderr"));
    }
    return page_end(&outputs, self);
}

/* The error has room of its own, so that no flood pushes it out. */
static bool add_error(gw_mcp_content *self, kp_span error)
{
    kp_buffer_auto traceback = {0}, summary = {0};
    kp_json_read_string(&traceback, kp_json_get(error, "traceback"));
    kp_json_read_string(&summary, kp_json_get(error, "ename"));
    kp_buffer_add_text(&summary, ": ");
    size_t value_at = summary.size;
    kp_json_read_string(&summary, kp_json_get(error, "evalue"));
    kp_span whole = kp_buffer_span(&traceback);
    /* Python's traceback ends with the summary, and those of other kernels may not. */
    kp_span sign = kp_span_slice(kp_buffer_span(&summary), 0, value_at);
    page text = {.clip = gw_must(kp_clip_new(GW_MCP_ERROR_BYTES))};
    page_add(&text, whole, true);
    if (!memmem(whole.data, whole.size, sign.data, sign.size))
        page_add(&text, kp_buffer_span(&summary), true);
    return page_end(&text, self);
}

static void conclude(gw_mcp_content *self, kp_span status, bool trimmed, double timeout_s)
{
    self->failed = !kp_json_is(status, "ok");
    if (trimmed)
        gw_mcp_content_say(self, "[The output was trimmed. Print less, or write it to a file and "
                                 "use read_file.]");
    if (kp_json_is(status, "timeout"))
        gw_mcp_content_say(self, "[Stopped after %g s. Pass a larger timeout if it needs longer.]",
                           timeout_s);
    if (!self->text.size)
        gw_mcp_content_say(self, "[No output.]");
}

void gw_mcp_content_add_cell(gw_mcp_content *content, kp_span result, double timeout_s)
{
    enum { STATUS, OUTPUTS, ERROR, TRUNCATED, STATE_LOST, COUNT };
    static const char *const names[COUNT] = {"status", "outputs", "error", "truncated",
                                             "state_lost"};
    kp_span members[COUNT];
    kp_json_pick(result, names, COUNT, members);
    bool trimmed = add_outputs(content, members[OUTPUTS], kp_json_is(members[STATUS], "ok")) ||
                   kp_json_is_true(members[TRUNCATED]);
    if (kp_json_type_of(members[ERROR]) == KP_JSON_OBJECT)
        trimmed |= add_error(content, members[ERROR]);
    if (kp_json_is_true(members[STATE_LOST]))
        gw_mcp_content_say(content, "[The kernel was replaced, so earlier variables and imports "
                                    "are gone. Files are kept.]");
    conclude(content, members[STATUS], trimmed, timeout_s);
}

void gw_mcp_content_add_command(gw_mcp_content *content, kp_span result, double timeout_s)
{
    enum { STATUS, CODE, OUT, ERR, TRUNCATED, COUNT };
    static const char *const names[COUNT] = {"status", "exit_code", "stdout", "stderr",
                                             "truncated"};
    kp_span members[COUNT];
    kp_json_pick(result, names, COUNT, members);
    page outputs = {.clip = gw_must(kp_clip_new(GW_MCP_TEXT_BYTES))};
    page errors = {.clip = gw_must(kp_clip_new(GW_MCP_ERROR_BYTES))};
    page_add_stream(&outputs, members[OUT], false);
    page_add_stream(&errors, members[ERR], true);
    bool trimmed = page_end(&outputs, content);
    trimmed |= page_end(&errors, content) || kp_json_is_true(members[TRUNCATED]);
    int64_t code = 0;
    if (kp_json_is(members[STATUS], "died"))
        gw_mcp_content_say(content, "[The sandbox ended under the command, as it does when memory "
                                    "runs out. Variables are gone, and files are kept.]");
    else if (!kp_json_is(members[STATUS], "timeout") && kp_json_read_integer(members[CODE], &code))
        gw_mcp_content_say(content, "[Exit code %" PRId64 "]", code);
    conclude(content, members[STATUS], trimmed, timeout_s);
}

static void attach_resource(gw_mcp_content *self, const char *path, kp_span bytes)
{
    kp_buffer *out = &self->attachments;
    kp_buffer_format(out, ",{\"type\":\"resource\",\"resource\":{\"uri\":\"file://%s",
                     *path == '/' ? "" : "/workspace/");
    gw_percent_write(path, "/", out);
    kp_buffer_add_text(out, "\",\"mimeType\":\"application/octet-stream\",\"blob\":\"");
    gw_base64_write(bytes, out);
    kp_buffer_add_text(out, "\"}}");
}

/* As much as fits, up to the end of a line if there is one in the second half. */
static kp_span first_page(kp_span text)
{
    if (text.size <= GW_MCP_TEXT_BYTES)
        return text;
    text = kp_text_head(text, GW_MCP_TEXT_BYTES);
    const char *end = memrchr(text.data + text.size / 2, '\n', text.size - text.size / 2);
    return end ? kp_span_slice(text, 0, (size_t)(end - text.data) + 1) : text;
}

static void add_picture_file(gw_mcp_content *self, int64_t size, kp_span bytes)
{
    bool scaled = take_smaller(self, &bytes);
    const char *refusal = !scaled && (int64_t)bytes.size < size
                              ? "it is too large. Make a smaller copy with run_code"
                              : attach_image(self, bytes);
    self->failed = refusal;
    gw_mcp_content_say(self, "[An image of %" PRId64 " bytes%s%s.]", size,
                       refusal  ? " is not shown: "
                       : scaled ? ", scaled down"
                                : "",
                       refusal ? refusal : "");
}

bool gw_mcp_is_shown_as_image(const gw_mcp_arguments *asked, kp_span bytes)
{
    return !asked->base64 && asked->offset == 0 && gw_image_type(bytes);
}

void gw_mcp_content_add_file(gw_mcp_content *content, const gw_mcp_arguments *asked, int64_t size,
                             kp_span bytes)
{
    if (gw_mcp_is_shown_as_image(asked, bytes)) {
        add_picture_file(content, size, bytes);
        return;
    }
    kp_span shown = asked->base64 ? bytes : first_page(bytes);
    if (asked->base64) {
        attach_resource(content, asked->path, shown);
    } else if (shown.size && memchr(shown.data, '\0', shown.size)) {
        content->failed = true;
        gw_mcp_content_say(content,
                           "This file of %" PRId64 " bytes is not UTF-8 text. Open it with "
                           "run_code, or pass the encoding base64 for its bytes.",
                           size);
        return;
    } else {
        kp_buffer_add(&content->text, shown);
        if (!kp_text_is_utf8(shown))
            gw_mcp_content_say(content, "[Bytes that are not UTF-8 are shown as U+FFFD.]");
    }
    int64_t end = asked->offset + (int64_t)shown.size;
    if (end < size)
        gw_mcp_content_say(content,
                           "[%zu of %" PRId64 " bytes. For more, pass the offset %" PRId64 ".]",
                           shown.size, size, end);
    else if (asked->base64 || !shown.size)
        gw_mcp_content_say(content, "[%zu of %" PRId64 " bytes. The file ends here.]", shown.size,
                           size);
}

/* In quotes if it could pass for more than one entry. */
static void add_name(kp_buffer *text, const char *name)
{
    const char *at = name;
    while (*at && !iscntrl((unsigned char)*at))
        at++;
    (*at ? kp_json_write_string : kp_buffer_add)(text, kp_span_of(name));
}

void gw_mcp_content_add_listing(gw_mcp_content *content, const sb_listing *listing)
{
    kp_buffer *text = &content->text;
    size_t count = 0;
    for (; count < listing->count && text->size < GW_MCP_TEXT_BYTES; count++) {
        const sb_file *file = &listing->files[count];
        add_name(text, file->name);
        if (file->type == SB_FILE_REGULAR)
            kp_buffer_format(text, "\t%" PRId64 " bytes", file->size);
        else if (file->type == SB_FILE_FOLDER)
            kp_buffer_add_text(text, "/");
        if (file->link_target) {
            kp_buffer_add_text(text, "\t-> ");
            add_name(text, file->link_target);
        }
        kp_buffer_add_text(text, "\n");
    }
    if (count < listing->count || listing->more)
        gw_mcp_content_say(content, "[There are more. Pass the last name as \"after\".]");
    else if (count == 0)
        gw_mcp_content_say(content, "[No files.]");
}

void gw_mcp_content_write(const gw_mcp_content *content, kp_buffer *out)
{
    kp_buffer_add_text(out, "\"content\":[{\"type\":\"text\",\"text\":");
    kp_json_write_string(out, kp_buffer_span(&content->text));
    kp_buffer_add_text(out, "}");
    kp_buffer_add(out, kp_buffer_span(&content->attachments));
    kp_buffer_format(out, "],\"isError\":%s", content->failed ? "true" : "false");
    kp_buffer_fail(out, content->text.status ? content->text.status : content->attachments.status);
}
