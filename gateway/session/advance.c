/* What a session does next: an operation, a cell, a frontend's message or a lease. */
#include "gateway/session/internal.h"

#define MAX_QUEUED_OPS 256
#define REST_LIMIT_MS 2000
#define WAKE_RETRY_US (2 * GW_SECOND_US)

void gw_session_wake_up(gw_session *session)
{
    gw_timer_start(&session->advance, 0);
}

bool gw_session_is_busy(const gw_session *session)
{
    if (session->cells || session->orphaned)
        return true;
    for (const gw_pending *pending = session->pending; pending; pending = pending->next)
        if (pending->message->channel == KP_SHELL && !pending->idle)
            return true;
    return false;
}

gw_op *gw_op_add(gw_session *session, const gw_op_kind *kind, const gw_caller *caller, bool urgent,
                 gw_done *done, void *context)
{
    gw_op **link = &session->ops;
    while (!urgent && *link)
        link = &(*link)->next;
    gw_op *op = gw_alloc(sizeof *op);
    *op = (gw_op){.kind = kind,
                  .next = *link,
                  .session = gw_session_hold(session),
                  .caller = *caller,
                  .done = done,
                  .context = context,
                  .queued_us = gw_clock_us()};
    *link = op;
    session->core->operations++;
    gw_session_wake_up(session);
    return op;
}

gw_op *gw_op_ask(gw_session *session, const gw_op_kind *kind, const gw_caller *caller,
                 gw_done *done, void *context)
{
    size_t queued = 0;
    for (const gw_op *op = session->ops; op; op = op->next)
        queued++;
    gw_error error = {0};
    if (queued >= MAX_QUEUED_OPS) {
        gw_fail(&error, 429, "queue_full", "%d operations are waiting for this session already.",
                MAX_QUEUED_OPS);
        error.retry_after_s = 1;
    } else if (gw_session_check(session, &error)) {
        session->facts.last_activity_unix_us = gw_unix_us();
        return gw_op_add(session, kind, caller, false, done, context);
    }
    if (done)
        done(context, &error);
    return NULL;
}

/* The operation is running, or has been taken off the queue. */
void gw_op_finish(void *op, const gw_error *error)
{
    gw_op *self = op;
    gw_session *session = self->session;
    gw_core *core = session->core;
    if (session->running == self)
        session->running = NULL;
    core->saving_bytes -= self->reserved_bytes;
    if (!error)
        gw_metrics_observe(core->gateway->metrics, GW_TIME_OPERATION, self->kind->name,
                           gw_clock_us() - self->queued_us);
    if (self->done)
        self->done(self->context, error);
    gw_snapshot_release(&self->snapshot);
    gw_session_wake_up(session);
    core->operations--;
    free(self);
    gw_session_release(&session);
}

static void fail_first(gw_session *self, const gw_error *error)
{
    gw_op *op = self->ops;
    self->ops = op->next;
    gw_op_finish(op, error);
}

void gw_ops_cancel(gw_session *session, const gw_error *why)
{
    gw_op *cancelled = session->ops;
    session->ops = NULL;
    for (gw_op *op; (op = cancelled);) {
        cancelled = op->next;
        gw_op_finish(op, why);
    }
    if (session->running)
        gw_bring_up_abort(session->running, why);
}

static void woke_for_op(void *context, const gw_error *error)
{
    gw_session *self = context;
    if (error && self->ops && self->ops->woke)
        fail_first(self, error);
}

/* What waited for a kernel cannot have one. What that kernel is running waits for another try. */
static void woke_for_work(void *context, const gw_error *error)
{
    gw_session *self = context;
    if (!error)
        return;
    if (!self->kernel && gw_pending_any_sent(self)) {
        self->next_wake_us = gw_clock_us() + WAKE_RETRY_US;
        gw_cells_fail_awaited(self, GW_CELL_DIED, error->message);
    } else {
        gw_cells_fail_queued(self, GW_CELL_DIED, error->message);
        gw_pending_fail(self, false, error->message);
    }
    gw_leases_fail_waiting(self, error);
}

/* False if the first operation must wait for the session's work, which then goes on. */
static bool try_first_op(gw_session *self)
{
    gw_op *op = self->ops;
    gw_error error = {0};
    if (op->kind->needs_kernel && !self->kernel) {
        if (op->woke) {
            gw_fail(&error, 409, "kernel_died", "The kernel ended first. Try again.");
            fail_first(self, &error);
        } else {
            op->woke = true;
            gw_op_add(self, &gw_op_wake, &op->caller, true, woke_for_op, self);
        }
        return true;
    }
    bool working = self->cells || self->pending || self->orphaned || gw_leases_are_writing(self);
    if (op->kind->needs_rest && self->kernel && working) {
        op->rest_us = op->rest_us ? op->rest_us : gw_clock_us();
        int64_t left_ms = REST_LIMIT_MS - (gw_clock_us() - op->rest_us) / 1000;
        if (left_ms > 0) {
            gw_timer_start(&self->advance, left_ms);
            return false;
        }
        gw_fail(&error, 409, "session_busy",
                "The session is running a cell or taking a file. Wait for that, or interrupt it.");
        fail_first(self, &error);
        return true;
    }
    self->ops = op->next;
    self->running = op;
    (void)gw_journal_commit(self, NULL); /* It logs. */
    op->kind->run(op);
    return true;
}

static bool has_work_for_kernel(const gw_session *self)
{
    if (self->paused)
        return false;
    if (!self->kernel && gw_pending_any_sent(self))
        return gw_clock_us() >= self->next_wake_us;
    return self->has_unsent || (self->cells && self->cells->status == GW_CELL_QUEUED);
}

static void serve_work(gw_session *self)
{
    bool wanted = gw_leases_advance(self) || has_work_for_kernel(self);
    gw_error error;
    if (self->running || self->recovered || self->facts.deleted || self->core->stopping)
        return;
    if (!wanted) {
        if (!self->kernel && !self->leases && self->workspace >= 0)
            gw_session_close_workspace(self);
    } else if (!self->kernel) {
        gw_op_add(self, &gw_op_wake, GW_SELF, true, woke_for_work, self);
    } else if (!gw_kernel_is_ending(self->kernel)) {
        /* Only new work ends a pause, and that has ended it by now. */
        if (self->paused)
            return;
        if (!gw_session_thaw(self, &error)) {
            woke_for_work(self, &error);
            return;
        }
        gw_pending_send_all(self);
        gw_cells_dispatch(self);
        (void)gw_leases_advance(self); /* It is thawed, so none is left to wait. */
    }
}

void gw_session_advance(void *session)
{
    gw_session *self = gw_session_hold(session);
    /* Not at once, so that all the cells that one death ends say so. */
    if (self->loss_told) {
        self->state_lost = self->loss_told = false;
        gw_session_store_anyway(self);
    }
    if (!self->running && !self->dying && !(self->ops && try_first_op(self)))
        serve_work(self);
    (void)gw_journal_commit(self, NULL); /* It logs. */
    gw_session_release(&self);
}
