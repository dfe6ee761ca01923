/* Shell commands in a session's sandbox. */
#include <limits.h>
#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/net/http/events.h"
#include "gateway/session/cell.h"
#include "gateway/session/command.h"
#include "kernelproto/text.h"

/* With this much unsent, the program waits for the reader, so no output is lost. */
#define HOLD_BYTES ((size_t)1 << 20)

typedef struct {
    gw_request *request;
    const gw_events_style *style; /* NULL for a plain answer. */
    gw_events *events;
    gw_command *command;
    kp_buffer unsent[2]; /* The start of a character, for each stream. */
} run;

static void destroy(run *self)
{
    kp_buffer_release(&self->unsent[0]);
    kp_buffer_release(&self->unsent[1]);
    free(self);
}

static void send_text(run *self, bool is_stderr, size_t keep)
{
    kp_buffer *text = &self->unsent[is_stderr];
    if (text->size == keep)
        return;
    kp_buffer_auto event = {0};
    kp_buffer_format(&event, "{\"type\":\"%s\",\"text\":", is_stderr ? "stderr" : "stdout");
    kp_json_write_string(&event, (kp_span){text->data, text->size - keep});
    kp_buffer_add_text(&event, "}");
    kp_buffer_drop(text, text->size - keep);
    if (event.status == KP_OK)
        gw_events_send(self->events, kp_buffer_span(&event));
}

static void on_output(void *context, kp_span bytes, bool is_stderr)
{
    run *self = context;
    if (!self->events)
        return;
    kp_buffer *text = &self->unsent[is_stderr];
    kp_buffer_add(text, bytes);
    send_text(self, is_stderr, kp_text_unfinished(kp_buffer_span(text)));
    if (gw_stream_queued(self->request) > HOLD_BYTES)
        gw_command_hold(self->command, true);
}

static void on_drained(void *context)
{
    gw_command_hold(((run *)context)->command, false);
}

static void on_started(void *context)
{
    run *self = context;
    if (!self->style)
        return;
    self->events = gw_events_start(self->request, self->style);
    gw_stream_on_drained(self->request, on_drained, self);
}

static void fail(run *self, const gw_error *error)
{
    if (self->events)
        gw_events_fail(&self->events, error);
    else
        gw_answer_error(self->request, error);
    destroy(self);
}

static void on_done(void *context, const gw_command *command, const gw_error *error)
{
    run *self = context;
    if (error) {
        fail(self, error);
        return;
    }
    kp_buffer_auto result = {0};
    kp_buffer_add_text(&result, self->events ? "{\"type\":\"result\"," : "{");
    gw_command_write_members(command, &result);
    kp_buffer_add_text(&result, "}");
    if (self->events) {
        send_text(self, false, 0);
        send_text(self, true, 0);
        gw_events_end(&self->events,
                      result.status == KP_OK ? kp_buffer_span(&result) : KP_SPAN(""));
    } else {
        gw_answer_json(self->request, 200, &result);
    }
    destroy(self);
}

static void on_gone(void *context)
{
    run *self = context;
    gw_command_abandon(&self->command);
    fail(self,
         &(const gw_error){503, "abandoned", 0, "The request ended, so the command was killed."});
}

static bool start(run *self, gw_session *session, gw_error *error)
{
    static const gw_command_handlers handlers = {
        .started = on_started, .output = on_output, .done = on_done};
    kp_span body, command, timeout, cwd, env, input;
    const gw_field fields[] = {
        {"command", KP_JSON_STRING, &command, true}, {"timeout", KP_JSON_NUMBER, &timeout, false},
        {"cwd", KP_JSON_STRING, &cwd, false},        {"env", KP_JSON_OBJECT, &env, false},
        {"stdin", KP_JSON_STRING, &input, false},    {0},
    };
    char folder[PATH_MAX] = "";
    json_auto_t *variables = gw_must(json_object());
    gw_command_plan plan = {.folder = folder, .env = variables, .timeout_s = GW_DEFAULT_TIMEOUT_S};
    if (!gw_request_json(self->request, &body, error) ||
        !gw_fields_read(body, "the request", fields, error) ||
        !gw_field_number(timeout, "timeout", 0.001, GW_MAX_SECONDS, &plan.timeout_s, error) ||
        !gw_field_text(cwd, "cwd", folder, sizeof folder, error) ||
        !gw_field_env(env, "env", variables, error))
        return false;
    kp_buffer_auto script = {0};
    kp_buffer_auto text = {0};
    (void)kp_json_read_string(&script,
                              command); /* The types are checked, and stdin may be missing. */
    (void)kp_json_read_string(&text, input);
    if (script.status != KP_OK || text.status != KP_OK)
        return gw_fail(error, 413, "command_too_large", "The command or its input is too large.");
    plan.script = kp_buffer_span(&script);
    plan.input = kp_buffer_span(&text);
    self->command =
        gw_command_start(session, gw_request_caller(self->request), &plan, &handlers, self, error);
    return self->command;
}

static void post_command(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    gw_error error;
    run *self = gw_alloc(sizeof *self);
    *self = (run){.request = request, .style = gw_events_wanted(request)};
    if (start(self, session, &error))
        gw_request_on_gone(request, on_gone, self);
    else
        fail(self, &error);
}

const gw_route gw_v1_command_routes[] = {
    {"POST", "/v1/sessions/{id}/commands", post_command, 0, NULL},
    {0},
};
