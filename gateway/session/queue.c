/* The cells that wait in the gateway, and the one of them that runs. */
#include "gateway/session/internal.h"
#include "gateway/session/quota.h"
#include "gateway/store/history.h"

#define MAX_WAIT_US (24LL * 3600 * GW_SECOND_US)
/* A frontend's error makes the kernel skip what arrives in the next moment. */
#define MAX_ABORTS 200
#define RESEND_DELAY_MS 10
#define HISTORY_WAIT_MS 50
#define MAX_UNDO_TRIES 3

void gw_cell_dequeue(gw_cell *cell)
{
    gw_session *session = cell->session;
    gw_cell **link = &session->cells;
    while (*link != cell)
        link = &(*link)->next;
    *link = cell->next;
    if (!cell->next)
        session->cells_end = link;
    session->cell_count--;
    session->cell_bytes -= cell->bytes;
    if (session->guarded == cell)
        session->guarded = NULL;
}

static void leave(gw_cell *self)
{
    gw_session *session = gw_session_hold(self->session);
    gw_cell_dequeue(self);
    gw_session_wake_up(session);
    gw_cell_finish(self);
    gw_session_release(&session);
}

static void refuse(gw_cell *self, const char *cause)
{
    kp_collector_set_error(self->collector, "GatewayError", cause);
    self->status = GW_CELL_ERROR;
    leave(self);
}

static void fire(void *context)
{
    gw_cell *self = context;
    if (self->status == GW_CELL_RUNNING) {
        self->verdict = GW_CELL_TIMEOUT;
        gw_interrupt_start(self->session, true);
    } else if (self->verdict) {
        gw_cell_judge(self, self->verdict, "the cell was cancelled before it ran");
        leave(self);
    } else {
        gw_session_wake_up(self->session);
    }
}

void gw_cell_enqueue(gw_cell *cell)
{
    gw_session *session = cell->session;
    cell->queued = true;
    cell->bytes = cell->code.size + cell->stdin_lines.size + cell->directions.size;
    gw_timer_init(&cell->timer, session->core->gateway->loop, fire, cell);
    *session->cells_end = cell;
    session->cells_end = &cell->next;
    session->cell_count++;
    session->cell_bytes += cell->bytes;
}

static bool admit(gw_session *session, const gw_cell_plan *plan, size_t bytes, gw_error *error)
{
    if (!gw_session_check(session, error) || !gw_session_may_queue(session, bytes, error) ||
        (plan->rollback_on_error && !gw_core_can_save(session->core, error)))
        return false;
    gw_state state = gw_session_state(session);
    if ((state == GW_HIBERNATED || state == GW_DEAD) &&
        !gw_quota_admit_wake(session->core->gateway, session->facts.tenant, &session->facts.limits,
                             error))
        return false;
    /* A cell that is alone has only max_message_mb for a limit: no wait would make room for it. */
    if (!session->cells || (session->cell_count < GW_MAX_QUEUED_CELLS &&
                            session->cell_bytes + bytes <= GW_MAX_QUEUED_CODE_BYTES))
        return true;
    gw_fail(error, 429, "queue_full",
            "At most %d cells, with %zu MiB of code, may wait in one session. Let some finish.",
            GW_MAX_QUEUED_CELLS, GW_MAX_QUEUED_CODE_BYTES >> 20);
    error->retry_after_s = 1;
    return false;
}

gw_cell *gw_cell_submit(gw_session *session, const gw_caller *caller, const gw_cell_plan *plan,
                        const gw_cell_handlers *handlers, void *context, gw_error *error)
{
    size_t bytes = plan->code.size + plan->stdin_lines.size + plan->directions.size;
    gw_cell *self = admit(session, plan, bytes, error)
                        ? gw_cell_new(session, caller, plan->code, json_object(), error)
                        : NULL;
    if (!self)
        return NULL;
    self->detached = plan->detached;
    self->rollback_on_error = plan->rollback_on_error;
    self->timeout_ms = plan->timeout_s > 0 ? (int64_t)(plan->timeout_s * 1000) + 1 : 0;
    kp_buffer_add(&self->stdin_lines, plan->stdin_lines);
    kp_buffer_add(&self->directions, plan->directions);
    gw_cell_enqueue(self);
    if (self->detached && !gw_journal_commit(session, error)) {
        refuse(self, error->message);
        return NULL;
    }
    self->handlers = handlers;
    self->context = context;
    gw_session_touch(session);
    gw_session_unpause(session, caller);
    gw_session_wake_up(session);
    return self;
}

gw_cell *gw_cell_find(gw_session *session, const char *id)
{
    gw_cell *self = session->cells;
    while (self && (self->reported || strcmp(self->id, id) != 0))
        self = self->next;
    return self;
}

void gw_cell_cancel(gw_cell *cell)
{
    if (cell->status == GW_CELL_RUNNING)
        gw_session_unpause(cell->session, &cell->caller);
    if (cell->verdict || cell->status > GW_CELL_RUNNING)
        return;
    cell->verdict = GW_CELL_INTERRUPTED;
    if (cell->status == GW_CELL_QUEUED) {
        gw_timer_start(&cell->timer, 0);
        return;
    }
    gw_timer_stop(&cell->timer);
    gw_interrupt_start(cell->session, true);
}

int64_t gw_cell_time_left_ms(const gw_cell *cell)
{
    if (cell->status != GW_CELL_RUNNING || !gw_timer_is_running(&cell->timer))
        return cell->timeout_ms;
    int64_t left_ms = cell->timeout_ms - (gw_clock_us() - cell->timer_started_us) / 1000;
    return left_ms > 0 ? left_ms : 1;
}

void gw_cells_hold_clock(gw_session *session, bool held)
{
    gw_cell *self = session->cells;
    if (held)
        gw_timer_stop(&session->interrupt.timer);
    else if (session->interrupt.wanted)
        gw_interrupt_start(session, session->interrupt.insist);
    if (!self || self->status != GW_CELL_RUNNING || self->verdict || !self->timeout_ms)
        return;
    self->timeout_ms = gw_cell_time_left_ms(self);
    if (held || !session->kernel) {
        gw_timer_stop(&self->timer);
    } else {
        self->timer_started_us = gw_clock_us();
        gw_timer_start(&self->timer, self->timeout_ms);
    }
}

void gw_cell_begin(gw_cell *cell)
{
    cell->status = GW_CELL_RUNNING;
    cell->started_us = gw_clock_us();
    if (cell->queued)
        gw_cells_hold_clock(cell->session, false);
}

static kp_status compose(const gw_cell *self, kp_message **out)
{
    bool agent = json_is_true(json_object_get(self->session->body.imprint, "agent"));
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, "{\"code\":");
    kp_json_write_string(&content, kp_buffer_span(&self->code));
    /* Python takes our "end of input" for an answer. Other kernels would take it for text. */
    kp_buffer_format(&content,
                     ",\"silent\":false,\"store_history\":true,\"user_expressions\":{},"
                     "\"stop_on_error\":false,\"allow_stdin\":%s}",
                     agent || self->stdin_lines.size ? "true" : "false");
    kp_buffer_auto metadata = {0};
    if (self->directions.size)
        kp_buffer_format(&metadata, "{\"cellgate\":%s}", self->directions.data);
    kp_draft draft = {KP_SHELL,
                      "execute_request",
                      self->session->facts.id,
                      gw_unix_us(),
                      .metadata = kp_buffer_span(&metadata),
                      .content = kp_buffer_span(&content)};
    return content.status != KP_OK ? content.status : kp_message_compose(&draft, out);
}

static void send_cell(gw_cell *self)
{
    gw_session *session = self->session;
    kp_message_auto *request = NULL;
    kp_status status = compose(self, &request);
    if (status != KP_OK) {
        refuse(self, kp_status_text(status));
        return;
    }
    gw_pending *pending = gw_pending_add(session, request, NULL, (kp_span){0});
    pending->cell = self;
    pending->own = true;
    gw_pending_send(session, pending);
}

/* Nothing may come between the guard and its cell, so the cell starts inside the operation. */
static void guarded(void *context, const gw_error *error)
{
    gw_op *op = context;
    gw_session *session = op->session;
    gw_cell *self = session->guarded;
    session->guarded = NULL;
    if (self && error) {
        refuse(self, error->message);
    } else if (self && session->kernel && !self->verdict) {
        self->guard = gw_snapshot_hold(op->snapshot);
        send_cell(self);
    }
    gw_op_finish(op, NULL);
}

static void guard(gw_op *op)
{
    gw_session *session = op->session;
    session->guarded = session->cells;
    if (session->kernel && session->cells && session->cells->rollback_on_error)
        gw_snapshot_save(op, false, guarded);
    else
        gw_op_finish(op, NULL);
}

void gw_cells_dispatch(gw_session *session)
{
    static const gw_op_kind guard_kind = {.name = "guard", .run = guard};
    gw_cell *self = session->cells;
    /* Its time-out must not count, or interrupt, what a frontend is running. */
    if (!self || self->status != GW_CELL_QUEUED || gw_timer_is_running(&self->timer) ||
        !session->kernel || session->orphaned || gw_pending_current(session))
        return;
    if (gw_history_is_behind(session->core->gateway->history))
        gw_timer_start(&self->timer, HISTORY_WAIT_MS);
    else if (self->rollback_on_error && !self->guard)
        gw_op_add(session, &guard_kind, &self->caller, true, NULL, NULL);
    else
        send_cell(self);
}

static void undone(void *context, const gw_error *error)
{
    gw_cell *self = ((gw_session *)context)->cells;
    if (!self) /* The gateway stops, and the next one does it. */
        return;
    if (error && error->status == 503 && ++self->undo_tries < MAX_UNDO_TRIES) {
        gw_cell_undo(self);
        return;
    }
    self->undoing = false;
    self->rolled_back = !error;
    if (error)
        kp_collector_mark_loss(self->collector, "[cellgate could not roll the cell back]\n");
    leave(self);
}

static void undo(gw_op *op)
{
    if (op->session->cells->guard)
        gw_op_rollback.run(op);
    else
        gw_op_finish(op, NULL);
}

void gw_cell_undo(gw_cell *cell)
{
    static const gw_op_kind kind = {.name = "rollback", .run = undo};
    if (!cell->guard) {
        cell->undoing = false;
        leave(cell);
        return;
    }
    cell->undoing = true;
    cell->guard->keeps_history = cell->reported;
    gw_op_add(cell->session, &kind, &cell->caller, true, undone, cell->session)->snapshot =
        gw_snapshot_hold(cell->guard);
}

void gw_cell_conclude(gw_cell *cell, const char *cause)
{
    gw_session *session = cell->session;
    gw_error ignored;
    gw_timer_stop(&cell->timer);
    if (cell->queued && !cause && !cell->verdict &&
        kp_collector_progress(cell->collector).aborted && ++cell->aborts < MAX_ABORTS) {
        cell->status = GW_CELL_QUEUED;
        gw_cell_clear_output(cell);
        gw_timer_start(&cell->timer, RESEND_DELAY_MS);
        return;
    }
    gw_cell_judge(cell, session->core->stopping ? GW_CELL_INTERRUPTED : GW_CELL_DIED, cause);
    if (!cell->queued) {
        gw_cell_finish(cell);
    } else if ((cell->status != GW_CELL_OK || cell->cut_off) &&
               gw_session_check(session, &ignored)) {
        gw_cell_undo(cell);
    } else {
        leave(cell);
    }
}

static void fail_queued(gw_session *session, bool detached_too, gw_cell_status status,
                        const char *cause)
{
    gw_session_hold(session);
    /* Handlers may add cells, and those are not meant. */
    for (gw_cell *self = session->cells; self; self = self->next)
        self->doomed = self->status == GW_CELL_QUEUED && (detached_too || !self->detached);
    for (gw_cell *self = session->cells; self;) {
        if (self->doomed) {
            gw_cell_judge(self, status, cause);
            leave(self);
            self = session->cells;
        } else {
            self = self->next;
        }
    }
    gw_session_release(&session);
}

void gw_cells_fail_queued(gw_session *session, gw_cell_status status, const char *cause)
{
    fail_queued(session, true, status, cause);
}

void gw_cells_fail_awaited(gw_session *session, gw_cell_status status, const char *cause)
{
    fail_queued(session, false, status, cause);
}

void gw_cells_check(gw_session *session, int64_t now_us)
{
    gw_cell *self = session->cells;
    if (self && self->status != GW_CELL_QUEUED)
        self = self->next;
    if (self && !self->verdict && now_us - self->queued_us > MAX_WAIT_US) {
        self->verdict = GW_CELL_TIMEOUT;
        gw_timer_start(&self->timer, 0);
    }
}
