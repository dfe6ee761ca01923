/* Hibernation: a session's memory goes to the disk, and its volume stays as it is. */
#include "gateway/session/internal.h"
#include "gateway/store/records.h"

static void give_up(gw_op *op, const gw_error *error)
{
    gw_session *session = op->session;
    if (session->core->stopping && session->kernel) {
        /* It stays, and the launcher freezes it when we are gone. */
        gw_log(GW_LOG_WARNING, "session.left_running", "session", session->facts.id, "cause",
               error->message);
        gw_session_store_anyway(session);
        gw_kernel_abandon(&session->kernel);
    }
    gw_op_finish(op, error);
}

static void sandbox_removed(gw_op *op)
{
    gw_op_finish(op, NULL);
}

/* The answer waits for the sandbox's end, as every operation does. */
static void recorded(void *context, const gw_error *error)
{
    (void)error; /* The record stands, and the next sync tries again. */
    static const gw_op_kind last_step = {.name = "release", .run = sandbox_removed};
    gw_op *op = context;
    if (!op->session->facts.deleted) {
        gw_op_add(op->session, &last_step, &op->caller, true, op->done, op->context);
        op->done = NULL;
    }
    gw_op_finish(op, NULL);
}

static bool record(gw_op *op, const json_t *manifest, gw_error *error)
{
    gw_session *session = op->session;
    if (!session->kernel)
        return gw_fail(error, 409, "kernel_died", "The kernel ended before it could be saved.");
    gw_body before = session->body;
    int64_t cpu_us = sb_cgroup_cpu_us(gw_kernel_cgroup(session->kernel));
    *session->body.sandbox = 0;
    gw_id_copy(session->body.hibernation, op->restored);
    session->body.hibernation_bytes = json_integer_value(json_object_get(manifest, "size_bytes"));
    session->body.saved_busy = session->pending || session->orphaned;
    session->past_cpu_us += cpu_us;
    bool stored = gw_session_store(session, error);
    session->past_cpu_us -= cpu_us;
    if (!stored)
        session->body = before;
    return stored;
}

static void saved(void *context, const json_t *manifest, const gw_error *error)
{
    gw_op *op = context;
    gw_session *session = op->session;
    gw_error failure;
    if (!error && !record(op, manifest, &failure)) {
        gw_launcher_remove(session->core->kernels.launcher, NULL, NULL, op->restored, NULL, NULL);
        error = &failure;
    }
    if (error) {
        gw_session_carry_on(session);
        give_up(op, error);
        return;
    }
    gw_session_report(session, &op->caller, "session.hibernate", NULL);
    gw_session_drop_kernel(session, "the session was hibernated");
    gw_records_sync(session->core->gateway->records, recorded, op);
}

static void hibernate(gw_op *op)
{
    gw_session *session = op->session;
    gw_error error;
    if (*session->body.hibernation || (!session->kernel && session->core->stopping)) {
        gw_op_finish(op, NULL);
    } else if (!session->kernel) {
        gw_fail(&error, 409, "session_dead",
                "The session has no kernel. Its next cell starts one.");
        gw_op_finish(op, &error);
    } else if (!gw_core_can_save(session->core, &error) ||
               !gw_snapshot_reserve(op, false, &error)) {
        give_up(op, &error);
    } else {
        kp_uuid_make(op->restored);
        gw_kernel_save(session->kernel, op->restored, SB_DURABLE, saved, op);
    }
}

const gw_op_kind gw_op_hibernate = {.name = "hibernate", .run = hibernate, .needs_rest = true};
const gw_op_kind gw_op_stop = {.name = "hibernate", .run = hibernate};

void gw_session_hibernate(gw_session *session, const gw_caller *caller, gw_done *done,
                          void *context)
{
    gw_op_ask(session, &gw_op_hibernate, caller, done, context);
}
