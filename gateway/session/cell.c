/* One cell: its output, its result and its records. A frontend's cell is only watched. */
#include "gateway/session/internal.h"
#include "gateway/session/pager.h"
#include "gateway/store/history.h"

#define MAX_OUTPUTS 10000

const char *gw_cell_status_name(gw_cell_status status)
{
    static const char *const names[] = {"queued",  "running",     "ok",  "error",
                                        "timeout", "interrupted", "died"};
    return names[status];
}

static kp_collector_limits limits_of(const gw_cell *self)
{
    const gw_config *config = self->session->core->gateway->config;
    return (kp_collector_limits){(size_t)config->max_stream_kb << 10,
                                 (size_t)config->max_output_mb << 20, MAX_OUTPUTS};
}

void gw_cell_clear_output(gw_cell *cell)
{
    kp_collector_limits limits = limits_of(cell);
    kp_collector_destroy(&cell->collector);
    cell->collector = gw_must(kp_collector_new(&limits));
}

void gw_cell_load_output(gw_cell *cell, kp_serial *in)
{
    kp_collector_limits limits = limits_of(cell);
    kp_collector *loaded = kp_collector_load(&limits, in);
    if (!loaded)
        return;
    kp_collector_destroy(&cell->collector);
    cell->collector = loaded;
}

gw_cell *gw_cell_make(gw_session *session)
{
    gw_cell *self = gw_alloc(sizeof *self);
    *self =
        (gw_cell){.session = session, .queued_us = gw_clock_us(), .number = ++session->last_number};
    gw_cell_clear_output(self);
    return self;
}

void gw_cell_destroy(gw_cell **cell_p)
{
    gw_cell *self = *cell_p;
    if (!self)
        return;
    *cell_p = NULL;
    gw_timer_stop(&self->timer);
    gw_snapshot_release(&self->guard);
    kp_collector_destroy(&self->collector);
    kp_buffer_release(&self->code);
    kp_buffer_release(&self->stdin_lines);
    kp_buffer_release(&self->directions);
    free(self);
}

gw_cell *gw_cell_new(gw_session *session, const gw_caller *caller, kp_span code, json_t *details,
                     gw_error *error)
{
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    json_object_set_new(details, "id", json_string(id));
    if (!gw_session_audit(session, caller, "execute", code, details, error))
        return NULL;
    gw_cell *self = gw_cell_make(session);
    self->caller = *caller;
    gw_id_copy(self->id, id);
    kp_buffer_add(&self->code, code);
    return self;
}

static void collect(gw_cell *self, kp_message *message)
{
    kp_collector_add(self->collector, message);
    /* A caller that waits would go with the gateway, so of its cell only the outcome is kept. */
    if (self->detached || !self->queued || message->channel == KP_SHELL)
        gw_journal_add_output(self, message);
}

void gw_cell_take(gw_cell *cell, kp_message *message)
{
    collect(cell, message);
    /* Only frontends have a pager. */
    kp_message_auto *help = cell->queued ? gw_pager_display(message) : NULL;
    if (help) {
        collect(cell, help);
        message = help;
    }
    if (message->channel == KP_IOPUB && cell->handlers && cell->handlers->output)
        cell->handlers->output(cell->context, message);
}

void gw_cell_judge(gw_cell *cell, gw_cell_status forced, const char *cause)
{
    kp_progress progress = kp_collector_progress(cell->collector);
    bool failed = progress.failed || progress.aborted || !progress.replied;
    cell->ended_us = gw_clock_us();
    if (cell->verdict == GW_CELL_TIMEOUT) {
        cell->status = GW_CELL_TIMEOUT;
        kp_collector_set_error(cell->collector, "TimeoutError", "Execution timed out");
    } else if (cause) {
        cell->status = cell->verdict ? cell->verdict : forced;
        kp_collector_set_error(cell->collector,
                               cell->status == GW_CELL_DIED ? "KernelDied" : "KeyboardInterrupt",
                               cause);
    } else if (failed && cell->verdict) {
        cell->status = cell->verdict;
        if (!progress.failed)
            kp_collector_set_error(cell->collector, "KeyboardInterrupt", "");
    } else {
        cell->status = failed ? GW_CELL_ERROR : GW_CELL_OK;
        if (failed && !progress.failed)
            kp_collector_set_error(cell->collector, "KernelError",
                                   progress.aborted ? "the kernel skipped the cell"
                                                    : "the kernel sent no reply");
    }
}

int64_t gw_cell_duration_us(const gw_cell *cell)
{
    return cell->started_us ? (cell->ended_us ? cell->ended_us : gw_clock_us()) - cell->started_us
                            : 0;
}

static void add_to_history(const gw_cell *self)
{
    gw_session *session = self->session;
    kp_buffer_auto result = {0};
    gw_cell_write_result(self, &result);
    if (result.status == KP_OK)
        gw_history_add(session->core->gateway->history, session->facts.id, self->id,
                       self->caller.door, kp_buffer_span(&self->code), kp_buffer_span(&result),
                       self->queued);
}

/* The audit record comes last: the next gateway takes it to mean that all of this was done. */
static void record(const gw_cell *self)
{
    gw_session *session = self->session;
    gw_gateway *gateway = session->core->gateway;
    const char *status = gw_cell_status_name(self->status);
    int64_t duration_us = gw_cell_duration_us(self);
    gw_metrics_count(gateway->metrics, GW_COUNT_CELLS, status);
    gw_metrics_observe(gateway->metrics, GW_TIME_CELL, self->caller.door, duration_us);
    if (!self->silent && !session->facts.deleted)
        add_to_history(self);
    json_t *details = json_pack("{ss ss sf}", "id", self->id, "status", status, "duration_ms",
                                (double)duration_us / 1000);
    (void)gw_session_audit(session, &self->caller, "execute.end", (kp_span){0}, details, NULL);
}

void gw_cell_report(gw_cell *cell)
{
    gw_session *session = cell->session;
    if (cell->reported)
        return;
    cell->reported = true;
    cell->state_lost = session->state_lost;
    gw_session_touch(session);
    record(cell);
    if (cell->handlers && cell->handlers->done)
        cell->handlers->done(cell->context, cell);
    cell->handlers = NULL;
    session->loss_told |= cell->state_lost && cell->queued && !cell->unheard;
}

void gw_cell_finish(gw_cell *cell)
{
    gw_cell_report(cell);
    gw_journal_add_end(cell->session, cell->number);
    gw_cell_destroy(&cell);
}

void gw_cell_abandon(gw_cell *cell)
{
    cell->unheard = true;
    gw_cell_cancel(cell);
}

void gw_cell_forget(gw_cell **cell_p)
{
    if (*cell_p)
        (*cell_p)->handlers = NULL;
    *cell_p = NULL;
}

const char *gw_cell_id(const gw_cell *cell)
{
    return cell->id;
}

gw_cell_status gw_cell_status_of(const gw_cell *cell)
{
    return cell->status;
}

bool gw_cell_state_lost(const gw_cell *cell)
{
    return cell->state_lost;
}

const kp_collector *gw_cell_collector(const gw_cell *cell)
{
    return cell->collector;
}

void gw_cell_write_result(const gw_cell *cell, kp_buffer *out)
{
    kp_buffer_format(out, "{\"id\":\"%s\",\"status\":\"%s\",", cell->id,
                     gw_cell_status_name(cell->undoing ? GW_CELL_RUNNING : cell->status));
    kp_collector_write_members(cell->collector, out);
    kp_buffer_format(out, ",\"state_lost\":%s,\"rolled_back\":%s,\"duration_ms\":%.1f}",
                     cell->state_lost ? "true" : "false", cell->rolled_back ? "true" : "false",
                     (double)gw_cell_duration_us(cell) / 1000);
}
