#include <fcntl.h>

#include "gateway/session/internal.h"

struct gw_lease {
    gw_lease *next;
    gw_session *session;
    gw_need need;
    gw_lease_done *done; /* NULL once it is granted. */
    void *context;
    int workspace;
    char volume[SB_ID_SIZE];
};

void gw_lease_take(gw_session *session, gw_need need, gw_lease_done *done, void *context)
{
    gw_error error = {0};
    if (session->lease_count >= GW_MAX_LEASES) {
        gw_fail(&error, 429, "queue_full",
                "At most %d files and commands may be under way in one session.", GW_MAX_LEASES);
        error.retry_after_s = 1;
    }
    if (error.status || !gw_session_check(session, &error)) {
        done(context, NULL, &error);
        return;
    }
    gw_lease *self = gw_alloc(sizeof *self), **end = &session->leases;
    *self = (gw_lease){NULL, gw_session_hold(session), need, done, context, -1, ""};
    while (*end)
        end = &(*end)->next;
    *end = self;
    session->lease_count++;
    gw_session_touch(session);
    if (need == GW_NEED_SANDBOX)
        gw_session_unpause(session, GW_SELF);
    gw_session_wake_up(session);
}

void gw_lease_release(gw_lease **lease_p)
{
    gw_lease *self = *lease_p;
    if (!self)
        return;
    *lease_p = NULL;
    gw_session *session = self->session;
    gw_lease **link = &session->leases;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    session->lease_count--;
    gw_work_close(session->core->gateway->loop, self->workspace);
    gw_session_touch(session);
    gw_session_wake_up(session);
    free(self);
    gw_session_release(&session);
}

static void refuse(gw_lease *self, const gw_error *why)
{
    gw_lease_done *done = self->done;
    void *context = self->context;
    gw_lease_release(&self);
    done(context, NULL, why);
}

static gw_lease *first_waiting(const gw_session *session, bool (*is_meant)(const gw_lease *))
{
    gw_lease *self = session->leases;
    while (self && !(self->done && (!is_meant || is_meant(self))))
        self = self->next;
    return self;
}

void gw_leases_fail_waiting(gw_session *session, const gw_error *why)
{
    gw_lease *self;
    for (size_t left = session->lease_count; left > 0 && (self = first_waiting(session, NULL));
         left--)
        refuse(self, why);
}

static bool needs_waking(const gw_lease *self)
{
    const gw_session *session = self->session;
    if (self->need == GW_NEED_SANDBOX || session->core->host->runtime->holds_workspaces)
        return !session->kernel || gw_kernel_is_frozen(session->kernel) ||
               gw_kernel_is_ending(session->kernel);
    return self->need == GW_NEED_WRITE && *session->body.hibernation;
}

static bool needs_only_the_volume(const gw_lease *self)
{
    return !needs_waking(self);
}

static void volume_opened(void *context, sb_answer *answer, const gw_error *error)
{
    gw_op *op = context;
    gw_session *session = op->session;
    if (error) {
        gw_leases_fail_waiting(session, error);
    } else if (session->workspace < 0) {
        session->workspace = answer->fds[SB_FD_WORKSPACE];
        answer->fds[SB_FD_WORKSPACE] = -1;
    }
    gw_op_finish(op, error);
}

void gw_op_open_volume(gw_op *op, gw_answer_done *done)
{
    gw_session *session = op->session;
    sb_request request = {.operation = SB_OPEN_VOLUME, .limits = session->facts.limits};
    gw_id_copy(request.volume, session->body.volume);
    gw_launcher_call(session->core->kernels.launcher, &request, done, op);
}

static void open_volume(gw_op *op)
{
    gw_op_open_volume(op, volume_opened);
}

static void grant(gw_lease *self)
{
    gw_lease_done *done = self->done;
    gw_id_copy(self->volume, self->session->body.volume);
    self->workspace = fcntl(self->session->workspace, F_DUPFD_CLOEXEC, 0);
    if (self->workspace < 0 && !self->session->core->host->runtime->holds_workspaces) {
        gw_error error = {0};
        gw_fail(&error, 503, "out_of_descriptors",
                "The gateway has no file descriptors left. Try again, or raise its limit.");
        refuse(self, &error);
        return;
    }
    self->done = NULL;
    done(self->context, self, NULL);
}

bool gw_leases_advance(gw_session *session)
{
    static const gw_op_kind opening = {.name = "open", .run = open_volume};
    for (gw_lease *self; (self = first_waiting(session, needs_only_the_volume));) {
        if (session->workspace < 0 && !session->core->host->runtime->holds_workspaces) {
            gw_op_add(session, &opening, GW_SELF, true, NULL, NULL);
            return false;
        }
        grant(self);
    }
    return first_waiting(session, NULL);
}

static bool holds(const gw_session *session, bool writing)
{
    for (const gw_lease *self = session->leases; self; self = self->next)
        if (!self->done && (!writing || self->need == GW_NEED_WRITE))
            return true;
    return false;
}

bool gw_leases_are_held(const gw_session *session)
{
    return holds(session, false);
}

bool gw_leases_are_writing(const gw_session *session)
{
    return holds(session, true);
}

bool gw_lease_check(const gw_lease *lease, gw_error *error)
{
    return gw_session_check(lease->session, error) &&
           (!strcmp(lease->volume, lease->session->body.volume) ||
            gw_fail(error, 409, "workspace_replaced",
                    "The session was rolled back meanwhile. Try again."));
}

int gw_lease_workspace(const gw_lease *lease)
{
    return lease->workspace;
}

const char *gw_lease_volume(const gw_lease *lease)
{
    return lease->volume;
}

sb_channel *gw_lease_run(gw_lease *lease, const char *folder, const char *const *argv,
                         const json_t *env, bool with_stdin, const sb_channel_handlers *handlers,
                         void *context, gw_error *error)
{
    gw_kernel *kernel = lease->session->kernel;
    if (!gw_lease_check(lease, error))
        return NULL;
    sb_channel *channel =
        kernel ? gw_kernel_run(kernel, folder, argv, env, with_stdin, handlers, context) : NULL;
    if (!channel)
        gw_fail(error, 409, "command_refused",
                "The sandbox has ended, runs too many commands, or this one is too long.");
    return channel;
}
