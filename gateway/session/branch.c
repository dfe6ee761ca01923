/* Fork and rollback. */
#include "gateway/session/internal.h"
#include "gateway/session/quota.h"
#include "sandbox/smallfile.h"

typedef struct {
    gw_caller caller;
    gw_fork_done *done;
    void *context;
    size_t count;
    size_t unfinished; /* Copies that are starting, and the operation on their source. */
    gw_error error;    /* The first, if the status is set. */
    gw_session *copies[GW_MAX_FORKS];
} forking;

static void fork_step_done(void *context, const gw_error *error)
{
    forking *self = context;
    if (error && !self->error.status)
        self->error = *error;
    if (--self->unfinished > 0)
        return;
    bool failed = self->error.status;
    for (size_t i = 0; failed && i < self->count; i++)
        if (self->copies[i])
            gw_session_end(self->copies[i], GW_SELF, "its fork failed", NULL, NULL);
    self->done(self->context, failed ? NULL : self->copies, failed ? 0 : self->count,
               failed ? &self->error : NULL);
    for (size_t i = 0; i < self->count; i++)
        gw_session_release(&self->copies[i]);
    free(self);
}

static gw_session_plan plan_like(const gw_session *source)
{
    const gw_session_facts *facts = &source->facts;
    return (gw_session_plan){facts->tenant,         facts->template_name,
                             facts->limits,         facts->env,
                             facts->allow,          kp_span_of(facts->metadata),
                             facts->idle_timeout_s, facts->expires_unix_us,
                             source->own_times};
}

static void make_copies(void *context, const gw_error *error)
{
    gw_op *op = context;
    forking *self = op->context;
    gw_session *source = op->session;
    gw_session_plan plan = plan_like(source);
    gw_error refusal;
    if (error || !gw_sessions_admit(source->core, &plan, self->count, &refusal)) {
        gw_op_finish(op, error ? error : &refusal);
        return;
    }
    json_t *ids = json_array();
    for (size_t i = 0; i < self->count; i++) {
        self->copies[i] = gw_session_hold(gw_session_make(source->core, &plan));
        self->copies[i]->state_lost = source->state_lost;
        json_array_append_new(ids, json_string(self->copies[i]->facts.id));
        self->unfinished++;
        gw_session_begin(self->copies[i], &self->caller, op->snapshot, fork_step_done, self);
    }
    gw_session_report(source, &self->caller, "session.fork", json_pack("{so}", "copies", ids));
    gw_op_finish(op, NULL);
}

static void save_source(gw_op *op)
{
    gw_snapshot_save(op, false, make_copies);
}

void gw_session_fork(gw_session *session, const gw_caller *caller, size_t count, gw_fork_done *done,
                     void *context)
{
    static const gw_op_kind kind = {
        .name = "fork", .run = save_source, .needs_kernel = true, .needs_rest = true};
    assert(count >= 1 && count <= GW_MAX_FORKS);
    gw_session_plan plan = plan_like(session);
    gw_error error = {0};
    if (!gw_core_can_save(session->core, &error) ||
        !gw_sessions_admit(session->core, &plan, count, &error)) {
        done(context, NULL, 0, &error);
        return;
    }
    forking *self = gw_alloc(sizeof *self);
    *self = (forking){*caller, done, context, count, .unfinished = 1};
    gw_op_ask(session, &kind, caller, fork_step_done, self);
}

static void rolled_back(void *context, const gw_error *error)
{
    gw_op *op = context;
    gw_session *session = op->session;
    if (!error) {
        json_decref(session->facts.env);
        session->facts.env = json_incref(json_object_get(op->snapshot->record, "env"));
        session->state_lost = false;
        gw_session_store_anyway(session);
        gw_session_report(
            session, &op->caller, "session.rollback",
            json_pack("{ss?}", "snapshot", op->snapshot->stored ? op->snapshot->id : NULL));
    }
    gw_op_finish(op, error);
}

/* The old kernel goes only when the new one is ready, so a failure loses nothing. */
static void roll_back(gw_op *op)
{
    gw_session *session = op->session;
    gw_error error;
    if (session->kernel || gw_quota_admit_wake(session->core->gateway, session->facts.tenant,
                                               &session->facts.limits, &error))
        gw_bring_up_copy(op, rolled_back);
    else
        gw_op_finish(op, &error);
}

const gw_op_kind gw_op_rollback = {.name = "rollback", .run = roll_back};

void gw_session_rollback(gw_session *session, const gw_caller *caller, const char *snapshot,
                         gw_done *done, void *context)
{
    /* An administrator too may not move one tenant's data into another's session. */
    gw_caller owner = {0};
    snprintf(owner.tenant, sizeof owner.tenant, "%s", session->facts.tenant);
    gw_error error = {0};
    gw_snapshot *found = gw_core_can_save(session->core, &error)
                             ? gw_snapshot_find(session->core, &owner, snapshot, &error)
                             : NULL;
    const char *template_name = found ? sb_json_text(found->record, "template") : NULL;
    if (found && strcmp(template_name, session->facts.template_name) != 0)
        gw_fail(&error, 409, "wrong_template",
                "The snapshot is of the template %s. Create a session from it instead.",
                template_name);
    if (error.status) {
        if (done)
            done(context, &error);
        return;
    }
    gw_op *op = gw_op_ask(session, &gw_op_rollback, caller, done, context);
    if (op)
        op->snapshot = gw_snapshot_hold(found);
}
