/* A kernel joins its session, and leaves it. */
#include "gateway/net/egress/egress.h"
#include "gateway/session/internal.h"
#include "gateway/store/history.h"
#include "gateway/store/records.h"

/* A kernel that dies this often, each time soon after the last, is not replaced unasked. */
#define MAX_QUICK_DEATHS 4
#define QUICK_DEATH_US (10 * GW_SECOND_US)

static void sandbox_gone(void *context, const gw_error *error)
{
    (void)error; /* The launcher's client has logged it. */
    gw_session *self = context;
    self->dying--;
    gw_session_wake_up(self);
    gw_session_release(&self);
}

static void let_kernel_go(gw_session *self, gw_kernel **kernel_p)
{
    self->past_cpu_us += sb_cgroup_cpu_us(gw_kernel_cgroup(*kernel_p));
    self->dying++;
    gw_kernel_destroy(kernel_p, sandbox_gone, gw_session_hold(self));
}

void gw_session_drop_kernel(gw_session *session, const char *cause)
{
    if (session->kernel) {
        let_kernel_go(session, &session->kernel);
        *session->body.sandbox = 0;
        session->paused = session->orphaned = session->counting = session->shutdown_asked = false;
    }
    gw_position_destroy(&session->position);
    gw_interrupt_stop(session);
    gw_pending_fail(session, true, cause);
}

void gw_session_clear_body(gw_session *session)
{
    gw_body *body = &session->body, old = *body;
    *body->sandbox = *body->hibernation = 0;
    body->hibernation_bytes = 0;
    session->paused = session->frontend_work = false;
    gw_session_store_anyway(session);
    if (!*old.sandbox && !*old.hibernation)
        return;
    session->dying++;
    gw_storage_mark_deleted(session->core, old.hibernation);
    gw_storage_remove(session->core, old.sandbox, NULL, old.hibernation, sandbox_gone,
                      gw_session_hold(session));
}

void gw_session_lose_state(gw_session *session, const char *cause)
{
    json_auto_t *reason = gw_json_text(kp_span_of(cause));
    free(session->facts.exit_reason);
    session->facts.exit_reason = gw_copy_text(json_string_value(reason));
    session->state_lost = true;
    session->loss_told = false;
    gw_session_report(session, GW_SELF, "session.died", json_pack("{sO}", "reason", reason));
    gw_pending_publish_death(session, cause);
    gw_session_drop_kernel(session, cause);
    gw_session_clear_body(session);
}

static void replaced(void *context, const gw_error *error)
{
    gw_session *self = context;
    if (error && !self->facts.deleted)
        gw_clients_announce(self, "dead", (kp_span){0});
}

void gw_session_report_death(gw_session *session, const char *cause)
{
    gw_session *self = gw_session_hold(session);
    int64_t now_us = gw_clock_us();
    self->quick_deaths = now_us - self->last_death_us < QUICK_DEATH_US ? self->quick_deaths + 1 : 0;
    self->last_death_us = now_us;
    bool replace = self->facts.connections > 0 && !self->shutdown_asked &&
                   self->quick_deaths < MAX_QUICK_DEATHS;
    /* After a cell with a guard, the session goes back to it, and the others can still run. */
    bool guarded = self->cells && self->cells->guard;
    gw_error ignored;
    size_t queued = self->cell_count - (self->cells && self->cells->status != GW_CELL_QUEUED);
    gw_session_lose_state(self, cause);
    if (!guarded && queued)
        gw_cells_fail_queued(self, GW_CELL_DIED, cause);
    if (!guarded && gw_session_check(self, &ignored)) {
        gw_clients_announce(self, replace ? "restarting" : "dead", (kp_span){0});
        if (replace)
            gw_op_add(self, &gw_op_wake, GW_SELF, false, replaced, self);
    }
    gw_session_release(&self);
}

static void kernel_ended(void *context, const gw_error *why)
{
    gw_error cause = *why; /* The kernel owns that one. */
    gw_session_report_death(context, cause.message);
}

static void writing(void *context)
{
    (void)gw_journal_commit(context, NULL); /* It logs, and the kernel must not wait. */
}

static void accepted(void *context, sb_channel *channel)
{
    gw_session *self = context;
    const gw_session_facts *facts = &self->facts;
    gw_egress_user user = {facts->id, facts->tenant, facts->template_name, facts->allow};
    gw_egress_serve(self->core->gateway->egress, &user, channel);
}

static const gw_kernel_handlers handlers = {.ended = kernel_ended,
                                            .message = gw_pending_route,
                                            .lost = gw_pending_note_loss,
                                            .accepted = accepted,
                                            .settled = gw_pending_settled,
                                            .counted = gw_upkeep_counted,
                                            .writing = writing};

typedef struct {
    gw_core *core;
    char volume[SB_ID_SIZE];
} old_volume;

/* Until the record that no longer names it is on the disk, a loss of power would bring it back. */
static void remove_old_volume(void *context, const gw_error *error)
{
    old_volume *old = context;
    if (!error)
        gw_storage_remove(old->core, NULL, old->volume, NULL, NULL, NULL);
    old->core->operations--;
    free(old);
}

static void shed(gw_session *self, gw_body *old)
{
    gw_core *core = self->core;
    json_decref(old->imprint);
    if (*old->volume && strcmp(old->volume, self->body.volume) != 0) {
        old_volume *volume = gw_alloc(sizeof *volume);
        volume->core = core;
        gw_id_copy(volume->volume, old->volume);
        gw_storage_mark_deleted(core, old->volume);
        core->operations++;
        gw_session_close_workspace(self);
        gw_records_sync(core->gateway->records, remove_old_volume, volume);
    }
    bool stray = !self->kernel && *old->sandbox && strcmp(old->sandbox, self->body.sandbox) != 0;
    gw_storage_mark_deleted(core, old->hibernation);
    if (stray || *old->hibernation)
        gw_storage_remove(core, stray ? old->sandbox : NULL, NULL, old->hibernation, NULL, NULL);
}

bool gw_session_replace_hibernation(gw_session *session, gw_kernel *kernel, gw_error *error)
{
    gw_body *body = &session->body, old = *body;
    gw_id_copy(body->sandbox, gw_kernel_sandbox(kernel));
    *body->hibernation = 0;
    body->hibernation_bytes = 0;
    gw_kernel_mark(kernel);
    if (!gw_session_store(session, error)) {
        *body = old;
        return false;
    }
    gw_storage_mark_deleted(session->core, old.hibernation);
    gw_storage_remove(session->core, NULL, NULL, old.hibernation, NULL, NULL);
    return true;
}

/* Ends what the kernel before was doing, whether or not that one was attached. */
static void cut_off_work(gw_session *self, gw_kernel **replaced_p)
{
    gw_interrupt_stop(self);
    /* A cell that this cuts off must not undo it in turn. */
    if (self->cells && (*replaced_p || gw_pending_any_sent(self)))
        gw_snapshot_release(&self->cells->guard);
    if (*replaced_p)
        let_kernel_go(self, replaced_p);
    gw_pending_fail(self, true, "the session was rolled back");
}

bool gw_session_install(gw_session *session, gw_kernel **kernel_p, gw_error *error)
{
    gw_kernel *kernel = *kernel_p;
    gw_body old = session->body;
    char *old_reason = session->facts.exit_reason;
    session->facts.exit_reason = NULL;
    session->body = (gw_body){.imprint = gw_kernel_imprint(kernel)};
    gw_id_copy(session->body.volume, gw_kernel_volume(kernel));
    gw_id_copy(session->body.sandbox, gw_kernel_sandbox(kernel));
    bool same_sandbox = !strcmp(old.sandbox, session->body.sandbox);
    bool continued = session->running->kind == &gw_op_wake && (*old.sandbox || *old.hibernation);
    bool was_paused = session->paused;
    session->paused = was_paused && same_sandbox;
    /* The mark comes first: a sandbox with a mark and no record is removed at the next start. */
    if (!session->transient)
        gw_kernel_mark(kernel);
    if (!same_sandbox && !gw_session_store(session, error)) {
        session->body = old;
        session->facts.exit_reason = old_reason;
        session->paused = was_paused;
        return false;
    }
    free(old_reason);
    json_incref(session->body.imprint);
    shed(session, &old);
    /* Before the cell that a rollback cuts off ends, so that its caller can still fetch it. */
    if (session->running->snapshot && !session->running->snapshot->keeps_history)
        gw_history_copy(session->core->gateway->history, session->running->snapshot->id,
                        session->facts.id);
    gw_kernel *replaced_kernel = session->kernel;
    session->kernel = kernel;
    *kernel_p = NULL;
    gw_kernel_keep_volume(kernel);
    gw_kernel_bind(kernel, &handlers, session);
    if (session->workspace < 0)
        session->workspace = gw_kernel_take_workspace(kernel);
    if (session->core->cramped)
        gw_room_recap(session); /* A new volume is not cramped from its start. */
    gw_session_use(session);
    session->counting = session->shutdown_asked = false;
    gw_position_destroy(&session->position);
    if (!continued)
        cut_off_work(session, &replaced_kernel);
    session->orphaned = gw_kernel_is_settling(kernel);
    session->frontend_work &= session->orphaned;
    if (continued)
        gw_session_continue(session);
    if (session->paused)
        (void)gw_session_freeze(session); /* It was frozen a moment ago. */
    else
        gw_interrupt_orphan(session);
    return true;
}
