/* A run reads the notebook, finds or makes its session, submits the cells one after another, and
 * writes the notebook. Reading and writing happen on a worker. Exactly one of these steps is under
 * way at any time, and it alone carries the run on or ends it. */
#include "gateway/doors/v1/notebook_run.h"

#include <stdlib.h>
#include <string.h>

#include "gateway/access/templates.h"
#include "gateway/base/clock.h"
#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/net/http/events.h"
#include "gateway/session/cell.h"
#include "gateway/session/info.h"
#include "kernelproto/text.h"
#include "notebooks/kernel.h"
#include "notebooks/outputs.h"
#include "notebooks/parameters.h"

#define MIN_TIMEOUT_S 0.001
#define LABEL_BYTES 60

typedef struct gw_notebook_run {
    LIST_ENTRY(gw_notebook_run) link;
    gw_request *request;
    gw_caller caller;
    gw_events *events; /* If the caller asked for a stream. */

    kp_span document, parameters; /* The request's. */
    char template_name[GW_NAME_SIZE];
    double timeout_s;
    bool allow_errors;

    nb_notebook *notebook;
    nb_error unreadable;
    gw_session *session; /* Held. */
    bool owns_session;

    gw_cell *cell;
    size_t index, cells_run;
    int64_t started_us, cell_started_us;
    gw_cell_status status;
    bool truncated, ended_early;
    kp_buffer warnings, error, result;
} notebook_run;

void gw_notebook_write_offers(gw_gateway *gateway, const gw_caller *caller, kp_buffer *out)
{
    json_auto_t *templates = gw_templates_describe(gateway, caller);
    gw_json_write(out, templates);
}

/* The request has been answered. */
static void end_run(notebook_run *run)
{
    LIST_REMOVE(run, link);
    if (run->owns_session)
        gw_session_delete(run->session, &run->caller, NULL, NULL);
    gw_session_release(&run->session);
    nb_notebook_destroy(&run->notebook);
    kp_buffer_release(&run->warnings);
    kp_buffer_release(&run->error);
    kp_buffer_release(&run->result);
    free(run);
}

static void refuse(notebook_run *run, const gw_error *error)
{
    if (run->events)
        gw_events_fail(&run->events, error);
    else
        gw_answer_error(run->request, error);
    end_run(run);
}

static void write_result(void *context)
{
    notebook_run *run = context;
    kp_buffer *out = &run->result;
    out->limit = NB_MAX_FILE_BYTES + 2 * NB_MAX_OUTPUT_BYTES;
    kp_buffer_format(out, "{%s\"status\":\"%s\",\"cells_run\":%zu,\"duration_ms\":%.1f",
                     run->events ? "\"type\":\"result\"," : "", gw_cell_status_name(run->status),
                     run->cells_run, (double)(gw_clock_us() - run->started_us) / 1000);
    kp_buffer_format(out, ",\"ended_early\":%s", run->ended_early ? "true" : "false");
    kp_buffer_format(out, ",\"truncated\":%s,\"warnings\":", run->truncated ? "true" : "false");
    kp_buffer_add(out, kp_buffer_span(&run->warnings));
    kp_buffer_add_text(out, ",\"error\":");
    kp_buffer_add(out, run->error.size ? kp_buffer_span(&run->error) : KP_SPAN("null"));
    kp_buffer_fail(out, run->warnings.status ? run->warnings.status : run->error.status);
    kp_buffer_add_text(out, ",\"notebook\":");
    nb_notebook_write(run->notebook, out);
    kp_buffer_add_text(out, "}");
    nb_notebook_destroy(&run->notebook);
}

static void send_result(void *context)
{
    notebook_run *run = context;
    if (run->result.status) {
        refuse(run, &(gw_error){500, "internal_error", 0, "The notebook is too large to send."});
        return;
    }
    if (run->events)
        gw_events_end(&run->events, kp_buffer_span(&run->result));
    else
        gw_answer_json(run->request, 200, &run->result);
    end_run(run);
}

static void finish(notebook_run *run)
{
    gw_work_run(gw_request_gateway(run->request)->loop, write_result, send_result, run);
}

static void write_cell_name(const notebook_run *run, kp_buffer *out)
{
    const char *id = nb_notebook_cell(run->notebook, run->index)->id;
    kp_buffer_format(out, "\"cell\":%zu,\"cell_id\":", run->index);
    if (*id)
        kp_json_write_string(out, kp_span_of(id));
    else
        kp_buffer_add_text(out, "null");
}

/* Ends the run at the current cell. */
static void stop(notebook_run *run, gw_cell_status status, kp_span ename, kp_span evalue,
                 kp_span traceback)
{
    run->status = status;
    kp_buffer_add_text(&run->error, "{");
    write_cell_name(run, &run->error);
    kp_buffer_add_text(&run->error, ",\"ename\":");
    kp_json_write_string(&run->error, ename);
    kp_buffer_add_text(&run->error, ",\"evalue\":");
    kp_json_write_string(&run->error, evalue);
    kp_buffer_add_text(&run->error, ",\"traceback\":");
    kp_json_write_string(&run->error, traceback);
    kp_buffer_add_text(&run->error, "}");
    finish(run);
}

static void stop_for_cell(notebook_run *run, const gw_cell *cell)
{
    kp_buffer_auto ename = {0}, evalue = {0}, traceback = {0};
    kp_collector_write_text(gw_cell_collector(cell), KP_ENAME, &ename);
    kp_collector_write_text(gw_cell_collector(cell), KP_EVALUE, &evalue);
    kp_collector_write_text(gw_cell_collector(cell), KP_TRACEBACK, &traceback);
    stop(run, gw_cell_status_of(cell), kp_buffer_span(&ename), kp_buffer_span(&evalue),
         kp_buffer_span(&traceback));
}

static void send_event(const notebook_run *run, const kp_buffer *event)
{
    if (run->events && event->status == KP_OK)
        gw_events_send(run->events, kp_buffer_span(event));
}

static void relay(void *context, const kp_message *message)
{
    notebook_run *run = context;
    run->truncated |= !nb_outputs_update(run->notebook, message);
    kp_buffer_auto event = {0};
    if (run->events && kp_event_write(message, &event))
        send_event(run, &event);
}

/* As by sys.exit(0). A kernel without our launcher spells the status as the code did. */
static bool exited_with_success(const kp_collector *collector)
{
    kp_buffer_auto ename = {0}, evalue = {0};
    kp_collector_write_text(collector, KP_ENAME, &ename);
    kp_collector_write_text(collector, KP_EVALUE, &evalue);
    kp_span status = kp_buffer_span(&evalue);
    return kp_span_is(kp_buffer_span(&ename), "SystemExit") &&
           (!status.size || kp_span_is(status, "0") || kp_span_is(status, "None"));
}

static void run_next_cell(notebook_run *run);

static void take_cell(void *context, const gw_cell *cell)
{
    notebook_run *run = context;
    const kp_collector *collector = gw_cell_collector(cell);
    gw_cell_status status = gw_cell_status_of(cell);
    bool stopped = status != GW_CELL_OK && status != GW_CELL_ERROR;
    bool may_raise = run->allow_errors || nb_notebook_cell(run->notebook, run->index)->may_raise;
    run->cell = NULL;
    run->cells_run++;
    run->truncated |= !nb_outputs_take(run->notebook, run->index, collector, stopped) ||
                      kp_collector_progress(collector).truncated;
    kp_buffer_auto event = {0};
    kp_buffer_add_text(&event, "{\"type\":\"cell_end\",");
    write_cell_name(run, &event);
    kp_buffer_format(&event, ",\"status\":\"%s\",\"duration_ms\":%.1f}",
                     gw_cell_status_name(status),
                     (double)(gw_clock_us() - run->cell_started_us) / 1000);
    send_event(run, &event);
    if (!stopped && run->cells_run > 1 && gw_cell_state_lost(cell)) {
        stop(run, GW_CELL_DIED, KP_SPAN("StateLost"),
             KP_SPAN("The kernel ended before this cell, and the variables are gone."),
             KP_SPAN(""));
    } else if (status == GW_CELL_ERROR && !may_raise && exited_with_success(collector)) {
        run->ended_early = true;
        finish(run);
    } else if (stopped || (status == GW_CELL_ERROR && !may_raise)) {
        stop_for_cell(run, cell);
    } else {
        run->index++;
        run_next_cell(run);
    }
}

static void start_events(notebook_run *run)
{
    const gw_events_style *style = gw_events_wanted(run->request);
    if (!style)
        return;
    run->events = gw_events_start(run->request, style);
    size_t cells = 0;
    for (size_t i = 0; i < nb_notebook_count(run->notebook); i++)
        cells += nb_notebook_cell(run->notebook, i)->runs;
    kp_buffer_auto event = {0};
    kp_buffer_format(
        &event, "{\"type\":\"start\",\"session\":\"%s\",\"cells\":%zu,\"warnings\":%s}",
        gw_session_facts_of(run->session)->id, cells, kp_buffer_span(&run->warnings).data);
    send_event(run, &event);
}

static void announce_cell(const notebook_run *run, kp_span code)
{
    kp_span start = kp_text_head(kp_json_trim(code), LABEL_BYTES);
    kp_buffer_auto event = {0};
    kp_buffer_add_text(&event, "{\"type\":\"cell_start\",");
    write_cell_name(run, &event);
    kp_buffer_format(&event, ",\"number\":%zu,\"execution\":\"%s\",\"label\":", run->cells_run + 1,
                     gw_cell_id(run->cell));
    const char *end = memchr(start.data, '\n', start.size);
    kp_json_write_string(&event, end ? (kp_span){start.data, (size_t)(end - start.data)} : start);
    kp_buffer_add_text(&event, "}");
    send_event(run, &event);
}

static bool submit_cell(notebook_run *run, kp_buffer *code, gw_error *error)
{
    static const gw_cell_handlers handlers = {relay, take_cell};
    nb_notebook_write_code(run->notebook, run->index, code);
    if (code->status)
        return gw_fail(error, 413, "too_large", "There is no memory for so much code. Send less.");
    gw_cell_plan plan = {.code = kp_buffer_span(code),
                         .timeout_s = run->timeout_s,
                         .directions = KP_SPAN("{\"python_exit\":true,\"widget_text\":true}")};
    run->cell_started_us = gw_clock_us();
    run->cell = gw_cell_submit(run->session, &run->caller, &plan, &handlers, run, error);
    return run->cell;
}

static bool check_client(const notebook_run *run, gw_error *error)
{
    return !gw_request_is_gone(run->request) ||
           gw_fail(error, 499, "client_gone", "The client did not wait for the notebook.");
}

static void run_next_cell(notebook_run *run)
{
    size_t count = nb_notebook_count(run->notebook);
    while (run->index < count && !nb_notebook_cell(run->notebook, run->index)->runs)
        run->index++;
    gw_error error;
    if (!check_client(run, &error)) {
        refuse(run, &error);
        return;
    }
    kp_buffer_auto code = {0};
    if (run->index < count && !submit_cell(run, &code, &error)) {
        /* What has run so far must not be lost. */
        if (run->cells_run)
            stop(run, GW_CELL_ERROR, kp_span_of(error.code), kp_span_of(error.message),
                 KP_SPAN(""));
        else
            refuse(run, &error);
        return;
    }
    if (!run->cells_run)
        start_events(run);
    if (run->cell)
        announce_cell(run, kp_buffer_span(&code));
    else
        finish(run);
}

static void cancel(void *context)
{
    notebook_run *run = context;
    if (run->cell)
        gw_cell_abandon(run->cell);
}

static void use_new_session(void *context, gw_session *session, const gw_error *error)
{
    notebook_run *run = context;
    if (error) {
        refuse(run, error);
        return;
    }
    run->session = gw_session_hold(session);
    run->owns_session = true;
    run_next_cell(run);
}

static bool prepare(notebook_run *run, nb_kernel *kernel, gw_error *error)
{
    if (!run->notebook)
        return gw_fail(error, 400, "invalid_notebook", "%s", run->unreadable.message);
    kp_buffer_auto offers = {0};
    gw_notebook_write_offers(gw_request_gateway(run->request),
                             run->session ? GW_SELF : gw_request_caller(run->request), &offers);
    const char *name =
        run->session ? gw_session_facts_of(run->session)->template_name : run->template_name;
    nb_error cause;
    if (*name && !nb_kernel_find(kp_buffer_span(&offers), name, kernel) && !run->session)
        return gw_fail_no_template(error, name);
    if (!*name && !nb_kernel_choose(run->notebook, kp_buffer_span(&offers), kernel, &cause))
        return gw_fail(error, 400, "unknown_language", "%s", cause.message);
    if (!nb_parameters_inject(run->notebook, run->parameters, kernel->language, &run->warnings,
                              &cause))
        return gw_fail(error, 400, "invalid_parameters", "%s", cause.message);
    nb_kernel_record(run->notebook, kernel);
    nb_outputs_clear(run->notebook);
    return true;
}

static void read_notebook(void *context)
{
    notebook_run *run = context;
    kp_buffer_auto text = {0};
    bool is_text = kp_json_read_string(&text, run->document);
    run->notebook =
        nb_notebook_read(is_text ? kp_buffer_span(&text) : run->document, &run->unreadable);
}

static void use_notebook(void *context)
{
    notebook_run *run = context;
    gw_error error;
    nb_kernel kernel;
    if (!check_client(run, &error) || !prepare(run, &kernel, &error)) {
        refuse(run, &error);
    } else if (run->session) {
        run_next_cell(run);
    } else {
        kp_buffer_auto creation = {0};
        kp_buffer_format(&creation, "{\"template\":\"%s\"}", kernel.name);
        gw_session_create(gw_request_gateway(run->request), &run->caller,
                          kp_span_of(gw_must(creation.data)), true, use_new_session, run);
    }
}

/* Two notebooks in one session would overwrite each other's variables between cells. */
static bool join_session(const gw_notebook_runs *runs, notebook_run *run, kp_span id,
                         gw_error *error)
{
    char text[GW_NAME_SIZE];
    if (*run->template_name)
        return gw_fail(error, 400, "invalid_request",
                       "Give \"session\" or \"template\", not both.");
    gw_session *session =
        gw_field_text(id, "session", text, sizeof text, error)
            ? gw_session_find(gw_request_gateway(run->request), &run->caller, text, error)
            : NULL;
    if (!session)
        return false;
    const notebook_run *other;
    LIST_FOREACH (other, runs, link)
        if (other->session == session)
            return gw_fail(error, 409, "session_busy",
                           "Another notebook is running in this session. Wait for its end.");
    run->session = gw_session_hold(session);
    return true;
}

static bool read_request(const gw_notebook_runs *runs, notebook_run *run, gw_error *error)
{
    kp_span body, session, template_name, timeout, allow_errors;
    const gw_field fields[] = {
        {"notebook", KP_JSON_INVALID, &run->document, true},
        {"parameters", KP_JSON_OBJECT, &run->parameters, false},
        {"session", KP_JSON_STRING, &session, false},
        {"template", KP_JSON_STRING, &template_name, false},
        {"timeout", KP_JSON_NUMBER, &timeout, false},
        {"allow_errors", KP_JSON_BOOLEAN, &allow_errors, false},
        {0},
    };
    if (!gw_request_json(run->request, &body, error) ||
        !gw_fields_read(body, "the request", fields, error) ||
        !gw_field_text(template_name, "template", run->template_name, GW_NAME_SIZE, error) ||
        !gw_field_number(timeout, "timeout", MIN_TIMEOUT_S, GW_MAX_SECONDS, &run->timeout_s, error))
        return false;
    run->allow_errors = kp_json_is_true(allow_errors);
    return !session.size || join_session(runs, run, session, error);
}

void gw_notebook_run_start(gw_notebook_runs *runs, gw_request *request)
{
    notebook_run *run = gw_alloc(sizeof *run);
    *run = (notebook_run){.request = request,
                          .caller = *gw_request_caller(request),
                          .timeout_s = GW_DEFAULT_TIMEOUT_S,
                          .started_us = gw_clock_us(),
                          .status = GW_CELL_OK};
    LIST_INSERT_HEAD(runs, run, link);
    gw_error error;
    if (!read_request(runs, run, &error)) {
        refuse(run, &error);
        return;
    }
    gw_request_on_gone(request, cancel, run);
    gw_work_run(gw_request_gateway(request)->loop, read_notebook, use_notebook, run);
}
