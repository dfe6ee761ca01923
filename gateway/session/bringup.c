/* Gives a session a kernel: the one that it left running, its hibernation, a snapshot's, or a fresh
 * one from its template. */
#include <errno.h>

#include "gateway/session/internal.h"
#include "gateway/session/quota.h"
#include "gateway/store/records.h"
#include "sandbox/copy.h"
#include "sandbox/image/tree.h"

/* A kernel of the pool has a volume of its own. A workspace up to this size moves there. */
#define MOVABLE_BYTES (8 * GW_MB)
#define MAX_TRIES 3

static void finish(gw_op *op, const gw_error *error)
{
    if (op->kernel && !strcmp(gw_kernel_sandbox(op->kernel), op->session->body.sandbox))
        gw_kernel_abandon(&op->kernel);
    gw_kernel_destroy(&op->kernel, NULL, NULL);
    if (!error)
        gw_metrics_observe(op->session->core->gateway->metrics, GW_TIME_START, op->source,
                           gw_clock_us() - op->queued_us);
    op->source = NULL;
    op->then(op, error);
}

static void recorded(void *context, const gw_error *error)
{
    gw_op *op = context;
    gw_error failure;
    finish(op, error || gw_session_check(op->session, &failure) ? error : &failure);
}

static void on_copied(void *context);

static void on_compared(void *context, bool matched)
{
    gw_op *op = context;
    op->cold = matched;
    op->copy_result = matched ? -ESTALE : 0;
    on_copied(op);
}

/* A kernel that booted without the session's files is of no use if they would have changed that. */
static bool start_comparison(gw_op *op)
{
    json_t *inputs = op->template ? gw_template_restart_inputs(op->template) : NULL;
    if (!inputs || op->compared || !*op->session->body.volume || !strcmp(op->source, "cold"))
        return false;
    op->compared = op->copying = true;
    gw_boot_inputs_match_workspace(inputs, op->session->core->gateway->loop,
                                   gw_kernel_workspace(op->kernel), on_compared, op);
    return true;
}

static void kernel_ready(void *context)
{
    gw_op *op = context;
    gw_session *session = op->session;
    gw_error error;
    if (start_comparison(op))
        return;
    if (!op->tailored) {
        op->tailored = true;
        if (op->template && *op->restored)
            op->template->proven = true;
        gw_kernel_tailor(op->kernel, &session->facts.limits,
                         op->snapshot && !session->creating ? NULL : session->facts.env);
        return;
    }
    bool installed = (session->facts.deleted ? gw_session_check(session, &error) : true) &&
                     gw_session_install(session, &op->kernel, &error);
    /* The next gateway must find this kernel. */
    gw_records *records = session->core->gateway->records;
    if (installed && records->writes_behind && !session->transient && op->template)
        gw_records_sync(records, recorded, op);
    else
        finish(op, installed ? NULL : &error);
}

static void await_template(gw_op *op);

/* A kernel of the pool may have died while it was frozen, and a template's snapshot may expect a
 * file that this workspace no longer has. */
static bool is_worth_another_try(gw_op *op, const gw_error *why)
{
    gw_error ignored;
    if (!op->template || ++op->tries >= MAX_TRIES || !gw_session_check(op->session, &ignored) ||
        why->status == 400)
        return false;
    op->cold = *op->restored && *op->session->body.volume && op->template->has_files;
    return !strcmp(op->source, "pool") || op->cold ||
           gw_template_doubt(op->template, op->restored, why);
}

static void kernel_ended(void *context, const gw_error *why)
{
    gw_op *op = context;
    gw_error error = *why;
    if (op->copying)
        return; /* The copy's end finds it so. */
    op->kernel_dead = gw_kernel_is_dead(op->kernel);
    if (!is_worth_another_try(op, &error)) {
        finish(op, &error);
        return;
    }
    gw_kernel_destroy(&op->kernel, NULL, NULL);
    await_template(op);
}

/* Once a hibernated cell goes on, restoring it again would run a part of it twice. */
static void kernel_launched(void *context)
{
    gw_op *op = context;
    gw_session *session = op->session;
    gw_error error;
    if (!session->body.saved_busy || !*op->restored ||
        strcmp(op->restored, session->body.hibernation) != 0)
        return;
    if (!gw_session_replace_hibernation(session, op->kernel, &error)) {
        gw_kernel_fail(op->kernel, &error);
        return;
    }
    *op->restored = 0;
    gw_session_report(session, &op->caller, "session.wake", NULL);
}

static const gw_kernel_handlers handlers = {
    .ready = kernel_ready, .ended = kernel_ended, .launched = kernel_launched};

static void start(gw_op *op, gw_kernel_plan *plan, const char *source)
{
    gw_session *session = op->session;
    plan->template_name = session->facts.template_name;
    plan->limits = session->facts.limits;
    op->source = source;
    gw_id_copy(op->restored, plan->snapshot);
    op->kernel = gw_kernel_launch(&session->core->kernels, plan, &handlers, op);
}

static void launch_fresh(gw_op *op)
{
    gw_session *session = op->session;
    bool boots_on_files = !*op->template->snapshot && *session->body.volume;
    gw_kernel_plan plan = gw_template_plan(op->template, op->cold || boots_on_files);
    json_auto_t *imprint = gw_must(json_deep_copy(plan.imprint));
    if (!plan.snapshot)
        json_object_update(json_object_get(imprint, "env"), session->facts.env);
    plan.imprint = imprint;
    plan.volume = *session->body.volume ? session->body.volume : NULL;
    start(op, &plan, plan.snapshot ? "restore" : "cold");
}

static void copy_files(void *context)
{
    gw_op *op = context;
    sb_error ignored;
    sb_copy copy = {(uid_t)-1, (gid_t)-1, MOVABLE_BYTES, 0};
    op->copy_result = sb_copy_tree(&copy, op->copy_from, op->copy_to, &ignored);
    if (op->copy_result == 0 && copy.bytes > 0 && syncfs(op->copy_to) < 0)
        op->copy_result = -errno;
}

static void on_copied(void *context)
{
    gw_op *op = context;
    gw_error error;
    op->copying = false;
    if (!gw_session_check(op->session, &error)) {
        finish(op, &error);
    } else if (op->copy_result == 0 && !gw_kernel_is_ending(op->kernel)) {
        kernel_ready(op);
    } else {
        gw_kernel_destroy(&op->kernel, NULL, NULL);
        op->tries++;
        await_template(op);
    }
}

static bool can_move(gw_op *op)
{
    gw_session *session = op->session;
    return session->workspace >= 0 && !gw_leases_are_held(session) && !op->template->has_files &&
           session->core->host->mke2fs[0] &&
           gw_session_usage(session).disk_bytes < MOVABLE_BYTES / 2;
}

static void template_ready(void *context, const gw_error *error)
{
    gw_op *op = context;
    gw_session *session = op->session;
    bool has_volume = *session->body.volume;
    op->awaiting = op->compared = op->tailored = false;
    if (error) {
        finish(op, error);
        return;
    }
    op->cold |= gw_template_needs_boot(op->template, session->facts.env, has_volume);
    if (op->tries == 0 && !op->cold && (!has_volume || can_move(op)))
        op->kernel = gw_pool_take(op->template, &session->facts.limits, session->facts.env);
    if (!op->kernel) {
        launch_fresh(op);
        return;
    }
    op->source = "pool";
    *op->restored = 0;
    gw_kernel_bind(op->kernel, &handlers, op);
    if (!has_volume) {
        kernel_ready(op);
        return;
    }
    op->copying = true;
    op->copy_from = session->workspace;
    op->copy_to = gw_kernel_workspace(op->kernel);
    gw_work_run(session->core->gateway->loop, copy_files, on_copied, op);
}

static void await_template(gw_op *op)
{
    op->awaiting = true;
    op->wait = (gw_template_wait){.done = template_ready, .context = op};
    gw_template_await(op->template, &op->wait);
}

void gw_bring_up_fresh(gw_op *op, gw_done *then)
{
    gw_error error;
    op->then = then;
    op->source = "cold";
    op->template = gw_template_find(op->session->core, op->session->facts.template_name, &error);
    if (op->template)
        await_template(op);
    else
        finish(op, &error);
}

void gw_bring_up_copy(gw_op *op, gw_done *then)
{
    op->then = then;
    start(op,
          &(gw_kernel_plan){.snapshot = op->snapshot->id,
                            .imprint = json_object_get(op->snapshot->record, "imprint"),
                            .copy = true},
          "snapshot");
}

void gw_bring_up_abort(gw_op *op, const gw_error *why)
{
    if (op->awaiting) {
        op->awaiting = false;
        gw_template_forget(op->template, &op->wait);
        finish(op, why);
    } else if (op->kernel) {
        gw_kernel_fail(op->kernel, why);
    }
}

static void started_again(void *op, const gw_error *error)
{
    gw_op *self = op;
    if (!error) {
        gw_session_report(self->session, &self->caller, "session.revive", NULL);
        gw_clients_announce(self->session, "starting", (kp_span){0});
    }
    gw_op_finish(op, error);
}

/* A failure that may pass leaves the session as it was, so that nothing is lost. */
static void came_back(void *op, const gw_error *error)
{
    gw_op *self = op;
    gw_session *session = self->session;
    bool was_attached = *self->restored == 0;
    bool lost = error && !session->facts.deleted &&
                (was_attached ? self->kernel_dead : !strcmp(error->code, "snapshot_damaged"));
    gw_error told = {0};
    if (lost) {
        if (gw_pending_any_sent(session))
            gw_session_report_death(session, error->message);
        else
            gw_session_lose_state(session, error->message);
        /* An operation that asked for the saved state is refused with the cause. Whatever else
         * waits gets a fresh kernel, in an operation of its own. */
        if (!session->ops || !session->ops->woke || strcmp(error->code, "snapshot_damaged") != 0) {
            if (session->ops)
                session->ops->woke = false;
            error = NULL;
        }
    } else if (error && error->status >= 500) {
        if (!session->core->stopping)
            gw_log(GW_LOG_WARNING, "session.not_woken", "session", session->facts.id, "cause",
                   error->message);
        gw_fail(&told, error->status, error->code,
                "The session cannot be woken, but its variables are still kept: %s",
                error->message);
        error = &told;
    } else if (!error && !was_attached) {
        gw_session_report(session, &self->caller, "session.wake", NULL);
    }
    gw_op_finish(op, error);
}

static void wake(gw_op *op)
{
    gw_session *session = op->session;
    const gw_body *body = &session->body;
    gw_kernel_plan plan = {
        .volume = body->volume, .imprint = body->imprint, .position = session->position};
    gw_error error;
    op->then = came_back;
    if (session->kernel) {
        gw_op_finish(op, NULL);
    } else if (*body->sandbox) {
        plan.sandbox = body->sandbox;
        plan.may_be_busy = op->tailored = true;
        start(op, &plan, "attach");
    } else if (!gw_quota_admit_wake(session->core->gateway, session->facts.tenant,
                                    &session->facts.limits, &error)) {
        gw_op_finish(op, &error);
    } else if (*body->hibernation) {
        plan.snapshot = body->hibernation;
        plan.may_be_busy = body->saved_busy;
        op->tailored = true;
        start(op, &plan, "hibernation");
    } else {
        gw_bring_up_fresh(op, started_again);
    }
}

const gw_op_kind gw_op_wake = {.name = "wake", .run = wake};
