/* Delete, restart, pause, resume and hibernate. */
#include "gateway/session/internal.h"
#include "gateway/session/quota.h"
#include "gateway/store/history.h"
#include "gateway/store/records.h"

static void remove_all(gw_op *op)
{
    gw_session *session = op->session;
    const gw_body *body = &session->body;
    gw_session_close_workspace(session);
    gw_storage_remove(session->core, body->sandbox, body->volume, body->hibernation, gw_op_finish,
                      op);
}

static const gw_op_kind removal = {.name = "delete", .run = remove_all};

void gw_session_end(gw_session *session, const gw_caller *caller, const char *reason, gw_done *done,
                    void *context)
{
    gw_gateway *gateway = session->core->gateway;
    gw_error error;
    if (session->facts.deleted
            ? !gw_session_check(session, &error)
            : !session->transient && *session->body.volume &&
                  !gw_records_delete(gateway->records, "session", session->facts.id, &error) &&
                  error.status != 507) {
        if (done)
            done(context, &error);
        return;
    }
    /* On a full disk the record stays for now. Deleting is how room is made, and the next start
     * drops a record whose volume is gone. */
    session->core->unsynced = true;
    if (!session->transient) {
        gw_storage_mark_deleted(session->core, session->body.volume);
        gw_storage_mark_deleted(session->core, session->body.hibernation);
    }
    double cpu_seconds = gw_session_usage(session).cpu_seconds;
    gw_quota_retire(gateway, session->facts.tenant, cpu_seconds);
    gw_session_report(session, caller, "session.delete",
                      json_pack("{ss sf}", "reason", reason, "cpu_seconds", cpu_seconds));
    gw_session_unlist(gw_session_hold(session));
    gw_fail(&error, 404, "session_not_found", "The session was deleted: %s.", reason);
    if (session->creating && session->core->stopping)
        gw_fail_stopping(&error);
    session->state_lost = true;
    gw_journal_remove(session);
    gw_session_drop_kernel(session, "the session was deleted");
    gw_ops_cancel(session, &error);
    gw_cells_fail_queued(session, GW_CELL_DIED, "the session was deleted");
    gw_pending_fail(session, false, "the session was deleted");
    gw_leases_fail_waiting(session, &error);
    gw_clients_end(session, &error);
    gw_history_drop(gateway->history, session->facts.id);
    gw_op_add(session, &removal, caller, false, done, context);
    gw_session_release(&session);
}

void gw_session_delete(gw_session *session, const gw_caller *caller, gw_done *done, void *context)
{
    gw_session_end(session, caller, "asked", done, context);
}

static void restarted(void *op, const gw_error *error)
{
    gw_op *self = op;
    if (!error)
        gw_session_report(self->session, &self->caller, "session.restart", NULL);
    gw_clients_announce(self->session, error ? "dead" : "starting", (kp_span){0});
    gw_op_finish(op, error);
}

static void start_afresh(gw_op *op)
{
    gw_session *session = op->session;
    gw_error error;
    if (gw_quota_admit_wake(session->core->gateway, session->facts.tenant, &session->facts.limits,
                            &error))
        gw_bring_up_fresh(op, restarted);
    else
        restarted(op, &error);
}

static const gw_op_kind second_half_of_restart = {
    .name = "restart", .run = start_afresh, .is_start = true};

/* The second half waits, as every operation does, until the old sandbox is gone. */
static void end_kernel(gw_op *op)
{
    gw_session *session = op->session;
    const char *cause = "the session was restarted";
    gw_op_add(session, &second_half_of_restart, &op->caller, true, op->done, op->context);
    op->done = NULL;
    /* JupyterLab takes this status for a crash, and it knows of the restarts that it asks for. */
    if (strcmp(op->caller.door, "jupyter") != 0)
        gw_clients_announce(session, "restarting", (kp_span){0});
    session->state_lost = true;
    if (session->cells)
        gw_snapshot_release(&session->cells->guard);
    gw_session_drop_kernel(session, cause);
    gw_cells_fail_queued(session, GW_CELL_DIED, cause);
    session->state_lost = false;
    gw_session_clear_body(session);
    gw_op_finish(op, NULL);
}

void gw_session_restart(gw_session *session, const gw_caller *caller, gw_done *done, void *context)
{
    static const gw_op_kind kind = {.name = "kill", .run = end_kernel};
    gw_op_ask(session, &kind, caller, done, context);
}

int gw_session_freeze(gw_session *session)
{
    session->frozen_memory_bytes = gw_session_memory_bytes(session);
    return gw_kernel_freeze(session->kernel, true);
}

bool gw_session_thaw(gw_session *session, gw_error *error)
{
    int result = gw_kernel_freeze(session->kernel, false);
    return result == 0 ||
           gw_fail(error, 503, "sandbox_failed", "The sandbox cannot be thawed: %s. Try again.",
                   strerror(-result));
}

static void end_pause(gw_session *session, const gw_caller *caller)
{
    if (!session->paused)
        return;
    session->paused = false;
    gw_session_store_anyway(session);
    gw_session_report(session, caller, "session.resume", NULL);
    gw_error ignored; /* Whatever needs it thawed tries again, and reports that. */
    if (session->kernel)
        (void)gw_session_thaw(session, &ignored);
    gw_cells_hold_clock(session, false);
    gw_interrupt_orphan(session);
    gw_session_wake_up(session);
}

void gw_session_unpause(gw_session *session, const gw_caller *caller)
{
    session->wanted_us = gw_clock_us();
    end_pause(session, caller);
}

typedef struct {
    gw_op *op;
    sb_cgroup cgroup;
} freezing;

static void await_frozen(void *context)
{
    sb_cgroup_await_frozen(&((freezing *)context)->cgroup);
}

static void frozen(void *context)
{
    gw_op_finish(((freezing *)context)->op, NULL);
    free(context);
}

static void pause_session(gw_op *op)
{
    gw_session *session = op->session;
    const sb_host *host = session->core->host;
    gw_error error = {0};
    int result = 0;
    /* Work that came while this waited has ended the pause, or it would wait for good. */
    if (host->cgroups.version && session->wanted_us > op->queued_us) {
        gw_op_finish(op, NULL);
        return;
    }
    if (host->runtime->sets_limits)
        gw_fail(&error, 501, "not_supported", "That is not supported by this runtime: %s.",
                host->no_cgroups.text);
    else if (!host->cgroups.version)
        gw_fail(&error, 501, "not_supported", "Pausing needs cgroups: %s. Hibernate it instead.",
                host->no_cgroups.text);
    else if (gw_session_state(session) == GW_DEAD)
        gw_fail(&error, 409, "session_dead",
                "The session has no kernel. Its next cell starts one.");
    else if (session->kernel && (result = gw_session_freeze(session)) < 0)
        gw_fail(&error, 503, "sandbox_failed", "The sandbox cannot be frozen: %s.",
                strerror(-result));
    if (!error.status && session->kernel && !session->paused) {
        session->paused = true;
        gw_cells_hold_clock(session, true);
        gw_session_store_anyway(session);
        gw_session_report(session, &op->caller, "session.pause", NULL);
    }
    if (error.status || !session->kernel) {
        gw_op_finish(op, error.status ? &error : NULL);
        return;
    }
    freezing *wait = gw_alloc(sizeof *wait);
    *wait = (freezing){op, *gw_kernel_cgroup(session->kernel)};
    gw_work_run(session->core->gateway->loop, await_frozen, frozen, wait);
}

void gw_session_pause(gw_session *session, const gw_caller *caller, gw_done *done, void *context)
{
    static const gw_op_kind kind = {.name = "pause", .run = pause_session};
    gw_op_ask(session, &kind, caller, done, context);
}

static void resume_session(gw_op *op)
{
    gw_error error;
    gw_session_touch(op->session);
    end_pause(op->session, &op->caller);
    gw_op_finish(op, gw_session_thaw(op->session, &error) ? NULL : &error);
}

void gw_session_resume(gw_session *session, const gw_caller *caller, gw_done *done, void *context)
{
    static const gw_op_kind kind = {.name = "resume", .run = resume_session, .needs_kernel = true};
    gw_op_ask(session, &kind, caller, done, context);
}
