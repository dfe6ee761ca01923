/* Running a cell: in a session, or in a sandbox made for it alone. */
#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/doors/v1/script.h"
#include "gateway/net/http/events.h"
#include "gateway/session/cell.h"
#include "gateway/store/history.h"

/* A cell whose caller waits for it. */
typedef struct {
    gw_request *request;
    kp_buffer code; /* Until it is submitted. */
    gw_cell_plan plan;
    gw_cell *cell;
    gw_events *events;   /* If the caller asked for a stream. */
    gw_session *scratch; /* Held, if the session is this cell's alone. */
} execution;

static void end_execution(execution *job, const gw_caller *caller)
{
    if (job->scratch)
        gw_session_delete(job->scratch, caller, NULL, NULL);
    gw_session_release(&job->scratch);
    kp_buffer_release(&job->code);
    free(job);
}

static void refuse(execution *job, const gw_error *error)
{
    gw_caller caller = *gw_request_caller(job->request);
    gw_answer_error(job->request, error);
    end_execution(job, &caller);
}

static bool check_lines(kp_span lines, gw_error *error)
{
    kp_span line;
    for (size_t cursor = 0; kp_json_next(lines, &cursor, NULL, &line);)
        if (kp_json_type_of(line) != KP_JSON_STRING)
            return gw_fail(error, 400, "invalid_request", "\"stdin\" must be an array of strings.");
    return true;
}

/* NULL once the request is answered. */
static execution *plan_execution(gw_request *request, kp_span code, kp_span timeout, kp_span lines)
{
    execution *job = gw_alloc(sizeof *job);
    job->request = request;
    job->code.limit = SIZE_MAX / 4;              /* The body has its own. */
    (void)kp_json_read_string(&job->code, code); /* It is a string. */
    job->plan = (gw_cell_plan){.code = kp_buffer_span(&job->code),
                               .timeout_s = GW_DEFAULT_TIMEOUT_S,
                               .stdin_lines = lines};
    gw_error error;
    if (job->code.status != KP_OK)
        gw_fail(&error, 413, "too_large", "There is no memory for so much code. Send less.");
    else if (gw_field_number(timeout, "timeout", 0, GW_MAX_SECONDS, &job->plan.timeout_s, &error) &&
             check_lines(lines, &error))
        return job;
    refuse(job, &error);
    return NULL;
}

static void write_output(const gw_cell *cell, kp_buffer *out)
{
    const kp_collector *collector = gw_cell_collector(cell);
    gw_cell_status status = gw_cell_status_of(cell);
    kp_buffer_auto text = {0};
    if (status == GW_CELL_OK) {
        kp_collector_write_text(collector, KP_STDOUT, &text);
        kp_collector_write_text(collector, KP_RESULT, &text);
    } else if (status == GW_CELL_TIMEOUT) {
        kp_buffer_add_text(&text, "Error: Execution timed out");
    } else if (status == GW_CELL_INTERRUPTED) {
        kp_buffer_add_text(&text, "Error: Execution was interrupted");
    } else {
        kp_buffer_add_text(&text, "Error: ");
        kp_collector_write_text(collector, KP_EVALUE, &text);
    }
    kp_buffer_add_text(out, ",\"output\":");
    kp_json_write_string(out, kp_buffer_span(&text));
    kp_buffer_fail(out, text.status);
}

static void write_result(const execution *job, const gw_cell *cell, kp_buffer *out)
{
    /* The result's opening brace gives way to the comma after the event's type. */
    kp_buffer_add_text(out, job->events ? "{\"type\":\"result\"" : "");
    size_t brace = out->size;
    gw_cell_write_result(cell, out);
    if (out->status != KP_OK)
        return;
    if (job->events)
        out->data[brace] = ',';
    if (job->scratch) {
        kp_buffer_truncate(out, out->size - 1);
        write_output(cell, out);
        kp_buffer_add_text(out, "}");
    }
}

static void finish(void *context, const gw_cell *cell)
{
    execution *job = context;
    gw_caller caller = *gw_request_caller(job->request);
    kp_buffer_auto result = {0};
    write_result(job, cell, &result);
    if (!job->events)
        gw_answer_json(job->request, 200, &result);
    else if (result.status == KP_OK)
        gw_events_end(&job->events, kp_buffer_span(&result));
    else
        gw_events_fail(&job->events,
                       &(gw_error){500, "internal_error", 0, "The result is too large to send."});
    end_execution(job, &caller);
}

static void relay(void *context, const kp_message *message)
{
    execution *job = context;
    kp_buffer_auto event = {0};
    if (job->events && kp_event_write(message, &event) && event.status == KP_OK)
        gw_events_send(job->events, kp_buffer_span(&event));
}

static void cancel(void *context)
{
    gw_cell_abandon(((execution *)context)->cell);
}

static void name_cell(gw_request *request, const gw_session *session, const gw_cell *cell)
{
    kp_buffer_auto location = {0};
    kp_buffer_format(&location, "%s/v1/sessions/%s/executions/%s", gw_request_base_path(request),
                     gw_session_facts_of(session)->id, gw_cell_id(cell));
    gw_request_add_header(request, "Location", kp_buffer_span(&location).data);
}

static void answer_cell(gw_request *request, unsigned status, const gw_cell *cell)
{
    kp_buffer body = {0};
    gw_cell_write_result(cell, &body);
    gw_answer_json(request, status, &body);
}

static void start_events(execution *job, const gw_events_style *style)
{
    kp_buffer_auto event = {0};
    kp_buffer_format(&event, "{\"type\":\"accepted\",\"id\":\"%s\"}", gw_cell_id(job->cell));
    job->events = gw_events_start(job->request, style);
    gw_events_send(job->events, kp_buffer_span(&event));
}

static void submit(execution *job, gw_session *session)
{
    static const gw_cell_handlers handlers = {relay, finish};
    bool wait = !job->plan.detached;
    gw_request *request = job->request;
    gw_error error;
    job->cell = gw_cell_submit(session, gw_request_caller(request), &job->plan,
                               wait ? &handlers : NULL, wait ? job : NULL, &error);
    kp_buffer_release(&job->code);
    if (!job->cell) {
        refuse(job, &error);
    } else if (!wait) {
        name_cell(request, session, job->cell);
        answer_cell(request, 202, job->cell);
        free(job);
    } else {
        const gw_events_style *style = gw_events_wanted(request);
        if (style)
            start_events(job, style);
        gw_request_on_gone(request, cancel, job);
    }
}

static void execute(gw_request *request)
{
    kp_span code, timeout, lines, wait, rollback, script;
    const gw_field fields[] = {
        {"code", KP_JSON_STRING, &code, true},
        {"timeout", KP_JSON_NUMBER, &timeout, false},
        {"stdin", KP_JSON_ARRAY, &lines, false},
        {"wait", KP_JSON_BOOLEAN, &wait, false},
        {"rollback_on_error", KP_JSON_BOOLEAN, &rollback, false},
        {"script", KP_JSON_OBJECT, &script, false},
        {0},
    };
    gw_session *session = gw_request_session(request);
    if (!session || !gw_request_fields(request, fields))
        return;
    execution *job = plan_execution(request, code, timeout, lines);
    if (!job)
        return;
    job->plan.rollback_on_error = kp_json_is_true(rollback);
    gw_error error;
    kp_buffer_auto directions = {0};
    if (!gw_script_write_directions(gw_request_gateway(request), session, script, &directions,
                                    &error)) {
        refuse(job, &error);
        return;
    }
    job->plan.directions = kp_buffer_span(&directions);
    job->plan.detached = wait.size && !kp_json_is_true(wait);
    submit(job, session);
}

static void use_scratch(void *context, gw_session *session, const gw_error *error)
{
    execution *job = context;
    if (error) {
        refuse(job, error);
        return;
    }
    job->scratch = gw_session_hold(session);
    if (gw_request_is_gone(job->request))
        refuse(job, &(gw_error){499, "client_gone", 0, "The client did not wait for the cell."});
    else
        submit(job, session);
}

static void execute_once(gw_request *request)
{
    kp_span code, timeout, lines, of_session[4];
    const gw_field fields[] = {
        {"template", KP_JSON_STRING, &of_session[0], false},
        {"env", KP_JSON_OBJECT, &of_session[1], false},
        {"limits", KP_JSON_OBJECT, &of_session[2], false},
        {"network", KP_JSON_OBJECT, &of_session[3], false},
        {"code", KP_JSON_STRING, &code, true},
        {"timeout", KP_JSON_NUMBER, &timeout, false},
        {"stdin", KP_JSON_ARRAY, &lines, false},
        {0},
    };
    execution *job =
        gw_request_fields(request, fields) ? plan_execution(request, code, timeout, lines) : NULL;
    if (!job)
        return;
    kp_buffer_auto creation = {0};
    for (size_t i = 0; i < sizeof of_session / sizeof *of_session; i++) {
        if (of_session[i].size) {
            kp_buffer_format(&creation, "%s\"%s\":", creation.size ? "," : "{", fields[i].name);
            kp_buffer_add(&creation, of_session[i]);
        }
    }
    kp_buffer_add_text(&creation, creation.size ? "}" : "");
    if (creation.status == KP_OK)
        gw_session_create(gw_request_gateway(request), gw_request_caller(request),
                          kp_buffer_span(&creation), true, use_scratch, job);
    else
        refuse(job, &(gw_error){413, "too_large", 0, "The request is too large. Send less."});
}

static void answer_finished(void *request, kp_span result)
{
    if (!result.size) {
        gw_answer_fail(request, 404, "execution_not_found",
                       "The session has no execution %.100s, or its history no longer holds it.",
                       gw_request_param(request, "eid"));
        return;
    }
    kp_buffer body = {0};
    kp_buffer_add(&body, result);
    gw_answer_json(request, 200, &body);
}

static void show_execution(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    const char *id = gw_request_param(request, "eid");
    const gw_cell *cell = gw_cell_find(session, id);
    if (cell)
        answer_cell(request, 200, cell);
    else
        gw_history_find(gw_request_gateway(request)->history, gw_session_facts_of(session)->id, id,
                        answer_finished, request);
}

static void cancel_execution(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session || !gw_request_fields(request, (const gw_field[]){{0}}))
        return;
    gw_cell *cell = gw_cell_find(session, gw_request_param(request, "eid"));
    if (cell)
        gw_cell_cancel(cell);
    show_execution(request);
}

const gw_route gw_v1_cell_routes[] = {
    {"POST", "/v1/sessions/{id}/execute", execute, 0, NULL},
    {"GET", "/v1/sessions/{id}/executions/{eid}", show_execution, 0, NULL},
    {"POST", "/v1/sessions/{id}/executions/{eid}/cancel", cancel_execution, 0, NULL},
    {"POST", "/execute", execute_once, 0, NULL},
    {0},
};
