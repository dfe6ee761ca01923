/* One cell: its output, its result and its records. A frontend's cell is only watched. */
#include "gateway/core/internal.h"
#include "gateway/core/pager.h"
#include "gateway/store/history.h"

#define MAX_OUTPUTS 10000

const char *gw_cell_status_name(gw_cell_status status)
{
    static const char *const names[] = {"queued",  "running",     "ok",  "error",
                                        "timeout", "interrupted", "died"};
    return names[status];
}

void gw_cell_clear_output(gw_cell *cell)
{
    const gw_config *config = cell->session->core->gateway->config;
    kp_collector_limits limits = {(size_t)config->max_stream_kb << 10,
                                  (size_t)config->max_output_mb << 20, MAX_OUTPUTS};
    kp_collector_destroy(&cell->collector);
    cell->collector = gw_must(kp_collector_new(&limits));
}

gw_cell *gw_cell_new(gw_session *session, const gw_caller *caller, kp_span code, json_t *details,
                     gw_error *error)
{
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    json_object_set_new(details, "id", json_string(id));
    if (!gw_session_audit(session, caller, "execute", code, details, error))
        return NULL;
    gw_cell *self = gw_alloc(sizeof *self);
    *self = (gw_cell){.session = session, .caller = *caller, .queued_us = gw_clock_us()};
    gw_id_copy(self->id, id);
    kp_buffer_add(&self->code, code);
    gw_cell_clear_output(self);
    return self;
}

void gw_cell_take(gw_cell *cell, const kp_message *message)
{
    kp_collector_add(cell->collector, message);
    /* Only frontends have a pager. */
    kp_message_auto *help = cell->queued ? gw_pager_display(message) : NULL;
    if (help) {
        kp_collector_add(cell->collector, help);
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

static int64_t duration_us(const gw_cell *self)
{
    return self->started_us ? (self->ended_us ? self->ended_us : gw_clock_us()) - self->started_us
                            : 0;
}

static void record(const gw_cell *self)
{
    gw_session *session = self->session;
    gw_gateway *gateway = session->core->gateway;
    const char *status = gw_cell_status_name(self->status);
    gw_metrics_count(gateway->metrics, GW_COUNT_CELLS, status);
    gw_metrics_observe(gateway->metrics, GW_TIME_CELL, self->caller.door, duration_us(self));
    json_t *details = json_pack("{ss ss sf}", "id", self->id, "status", status, "duration_ms",
                                (double)duration_us(self) / 1000);
    (void)gw_session_audit(session, &self->caller, "execute.end", (kp_span){0}, details, NULL);
    if (self->silent || session->facts.deleted)
        return;
    kp_buffer_auto result = {0};
    gw_cell_write_result(self, &result);
    if (result.status == KP_OK)
        gw_history_add(gateway->history, session->facts.id, self->id, self->caller.door,
                       kp_buffer_span(&self->code), kp_buffer_span(&result));
}

void gw_cell_finish(gw_cell *cell)
{
    gw_session *session = cell->session;
    cell->state_lost = session->state_lost;
    gw_session_touch(session);
    record(cell);
    if (cell->handlers && cell->handlers->done)
        cell->handlers->done(cell->context, cell);
    gw_timer_stop(&cell->timer);
    gw_snapshot_release(&cell->guard);
    kp_collector_destroy(&cell->collector);
    kp_buffer_release(&cell->code);
    kp_buffer_release(&cell->stdin_lines);
    kp_buffer_release(&cell->directions);
    session->loss_told |= cell->state_lost && cell->queued && !cell->unheard;
    free(cell);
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
                     (double)duration_us(cell) / 1000);
}
