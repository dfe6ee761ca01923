/* run_code: a cell, answered as one JSON event a line. */
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/contexts.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/net/http/events.h"
#include "gateway/session/cell.h"

typedef struct {
    gw_events *events;
    gw_cell *cell;
    char shown_error[1024]; /* The start of the first error among its outputs, or "". */
} run;

static void write_stream(const char *name, kp_span json_text, kp_buffer *out)
{
    kp_buffer_format(out, "{\"type\":\"%s\",\"timestamp\":%lld000,\"text\":", name,
                     (long long)gw_unix_us());
    kp_buffer_add(out, json_text);
    kp_buffer_add_text(out, "}");
}

static void write_loss(size_t count, kp_buffer *out)
{
    kp_buffer_auto text = {0};
    kp_buffer_format(
        &text, "\"[cellgate: %zu outputs were dropped, as they were read too slowly]\\n\"", count);
    write_stream("stderr", kp_buffer_span(&text), out);
}

/* E2B shows a string without the quotes of its repr. */
static void write_plain(kp_span value, kp_buffer *out)
{
    kp_buffer_auto text = {0};
    (void)kp_json_read_string(&text, value); /* Anything else reads as empty. */
    kp_span bare = kp_buffer_span(&text);
    if (bare.size >= 2 && (bare.data[0] == '\'' || bare.data[0] == '"') &&
        bare.data[bare.size - 1] == bare.data[0])
        bare = kp_span_slice(bare, 1, bare.size - 1);
    kp_buffer_fail(out, text.status);
    kp_json_write_string(out, bare);
}

static const char *format_of(kp_span mime_type)
{
    static const char *const formats[][2] = {
        {"text/plain", "text"},        {"text/html", "html"},
        {"text/markdown", "markdown"}, {"image/svg+xml", "svg"},
        {"image/png", "png"},          {"image/jpeg", "jpeg"},
        {"application/pdf", "pdf"},    {"text/latex", "latex"},
        {"application/json", "json"},  {"application/javascript", "javascript"},
        {"e2b/data", "data"},          {"e2b/chart", "chart"},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (kp_json_is(mime_type, formats[i][0]))
            return formats[i][1];
    return NULL;
}

static void write_result(kp_span data, bool is_main, kp_buffer *out)
{
    kp_buffer_auto extra = {0};
    kp_buffer_format(out, "{\"type\":\"result\",\"is_main_result\":%s", is_main ? "true" : "false");
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(data, &cursor, &name, &value);) {
        const char *format = format_of(name);
        if (format) {
            kp_buffer_format(out, ",\"%s\":", format);
        } else {
            kp_buffer_add_text(&extra, extra.size ? "," : "");
            kp_buffer_add(&extra, name);
            kp_buffer_add_text(&extra, ":");
        }
        if (kp_json_is(name, "text/plain"))
            write_plain(value, out);
        else
            kp_buffer_add(format ? out : &extra, value);
    }
    kp_buffer_fail(out, extra.status);
    kp_buffer_add_text(out, ",\"extra\":{");
    kp_buffer_add(out, kp_buffer_span(&extra));
    kp_buffer_add_text(out, "}}");
}

/* The Python SDK ends a line at U+2028 and its kin, and the JavaScript one decodes each network
 * chunk by itself. ASCII is safe from both. */
static void write_line(const kp_buffer *event, kp_buffer *out)
{
    kp_json_write_ascii(out, kp_buffer_span(event));
    if (event->status != KP_OK || out->status != KP_OK) {
        kp_buffer_release(out);
        write_stream("stderr", KP_SPAN("\"[cellgate: an output was too large]\\n\""), out);
    }
}

static void send_event(run *self, const kp_buffer *event)
{
    kp_buffer_auto line = {0};
    write_line(event, &line);
    gw_events_send(self->events, kp_buffer_span(&line));
}

static void note_error(run *self, kp_span content)
{
    if (*self->shown_error)
        return;
    kp_buffer_auto name = {0}, value = {0};
    kp_json_read_string(&name, kp_json_get(content, "ename"));
    kp_json_read_string(&value, kp_json_get(content, "evalue"));
    snprintf(self->shown_error, sizeof self->shown_error, "%s: %s\n", kp_buffer_span(&name).data,
             kp_buffer_span(&value).data);
}

/* For a cell that succeeded all the same, as when a figure cannot be drawn. */
static void write_shown_error(const run *self, kp_buffer *out)
{
    kp_buffer_auto text = {0}, event = {0};
    kp_json_write_string(&text, kp_span_of(self->shown_error));
    write_stream("stderr", kp_buffer_span(&text), &event);
    write_line(&event, out);
    kp_buffer_add_text(out, "\n");
}

static void on_output(void *context, const kp_message *message)
{
    kp_buffer_auto event = {0};
    kp_span content = message->parts.content;
    bool is_main = kp_message_is(message, "execute_result");
    if (kp_message_is(message, "stream")) {
        kp_span text = kp_json_get(content, "text");
        if (kp_json_type_of(text) == KP_JSON_STRING)
            write_stream(kp_json_is(kp_json_get(content, "name"), "stderr") ? "stderr" : "stdout",
                         text, &event);
    } else if (is_main || kp_message_is(message, "display_data")) {
        kp_span data = kp_json_get(content, "data");
        if (kp_json_type_of(data) == KP_JSON_OBJECT)
            write_result(data, is_main, &event);
    } else if (kp_message_is(message, "error")) {
        note_error(context, content);
    }
    if (event.size)
        send_event(context, &event);
}

static void write_error(const kp_collector *collector, kp_buffer *out)
{
    static const char *const starts[] = {[KP_ENAME] = "{\"type\":\"error\",\"name\":",
                                         [KP_EVALUE] = ",\"value\":",
                                         [KP_TRACEBACK] = ",\"traceback\":"};
    for (kp_field field = KP_ENAME; field <= KP_TRACEBACK; field++) {
        kp_buffer_auto text = {0};
        if (!kp_collector_write_text(collector, field, &text) && field == KP_ENAME)
            kp_buffer_add_text(&text, "ExecutionAborted");
        kp_buffer_add_text(out, starts[field]);
        kp_json_write_string(out, kp_buffer_span(&text));
    }
    kp_buffer_add_text(out, "}");
}

/* These go out as one piece, which a slow reader cannot lose. */
static void on_done(void *context, const gw_cell *cell)
{
    run *self = context;
    const kp_collector *collector = gw_cell_collector(cell);
    int64_t count = kp_collector_progress(collector).execution_count;
    kp_buffer_auto last = {0};
    if (gw_cell_status_of(cell) != GW_CELL_OK) {
        kp_buffer_auto error = {0};
        write_error(collector, &error);
        write_line(&error, &last);
        kp_buffer_add_text(&last, "\n");
    } else if (*self->shown_error) {
        write_shown_error(self, &last);
    }
    if (gw_cell_state_lost(cell)) {
        write_stream("stderr",
                     KP_SPAN("\"[cellgate: the kernel ended, and its variables are lost]\\n\""),
                     &last);
        kp_buffer_add_text(&last, "\n");
    }
    if (count >= 0)
        kp_buffer_format(&last, "{\"type\":\"number_of_executions\",\"execution_count\":%lld}\n",
                         (long long)count);
    kp_buffer_add_text(&last, "{\"type\":\"end_of_execution\"}");
    gw_events_end(&self->events, kp_buffer_span(&last));
    free(self);
}

/* The protocol has no other way to interrupt, and its timeouts are the client's. */
static void on_gone(void *context)
{
    run *self = context;
    gw_cell_abandon(self->cell);
    gw_cell_forget(&self->cell);
    gw_events_end(&self->events, (kp_span){0});
    free(self);
}

static bool submit(run *self, gw_request *request, gw_error *error)
{
    static const gw_cell_handlers handlers = {on_output, on_done};
    kp_span body;
    kp_buffer_auto code = {0};
    kp_buffer_auto directions = {0};
    gw_session *session = gw_e2b_sandbox(request, error);
    if (!session || !gw_e2b_read_body(request, &body, error) ||
        !gw_e2b_write_directions(gw_request_gateway(request), session, body, &directions, error))
        return false;
    if (!kp_json_read_string(&code, kp_json_get(body, "code")))
        return gw_fail(error, 400, "invalid_request", "\"code\" must be a string.");
    if (code.status != KP_OK || directions.status != KP_OK)
        return gw_fail(error, 413, "too_large", "The code is too large.");
    gw_cell_plan plan = {.code = kp_buffer_span(&code), .directions = kp_buffer_span(&directions)};
    self->cell = gw_cell_submit(session, gw_request_caller(request), &plan, &handlers, self, error);
    return self->cell;
}

static void execute(gw_request *request)
{
    static const gw_events_style style = {.keepalive = "{\"type\":\"keepalive\"}",
                                          .write_loss = write_loss};
    gw_error error;
    run *self = gw_alloc(sizeof *self);
    if (!submit(self, request, &error)) {
        free(self);
        gw_answer_error(request, &error);
        return;
    }
    self->events = gw_events_start(request, &style);
    gw_request_on_gone(request, on_gone, self);
}

const gw_route gw_e2b_execute_routes[] = {
    {"POST", "/execute", execute, 0, gw_e2b_names_sandbox},
    {0},
};
