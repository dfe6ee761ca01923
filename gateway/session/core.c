/* The core's start and its stop. */
#include "gateway/session/internal.h"

#define PROGRESS_MS 2

static bool has_started(const gw_core *self)
{
    bool awaits_images = !self->host->runtime->runs_elsewhere;
    for (size_t i = 0; awaits_images && i < self->gateway->config->template_count; i++)
        if (self->templates[i].preparing && !self->templates[i].booting)
            return false;
    return self->operations == 0;
}

static void check_progress(void *context)
{
    gw_core *self = context;
    bool stopped = self->operations == 0 && self->kernels.count == 0 &&
                   gw_launcher_is_idle(self->kernels.launcher);
    if (self->stopping ? !stopped : !has_started(self) || self->sweeps > 0) {
        gw_timer_start(&self->progress, PROGRESS_MS);
        return;
    }
    if (!self->stopping)
        gw_upkeep_start(self);
    self->done(self->done_context, NULL);
    /* Only now have the doors adopted their clients. */
    for (gw_session *session = self->first; session && !self->stopping; session = session->next)
        if (session->recovered)
            gw_session_recover(session);
}

gw_core *gw_core_new(gw_gateway *gateway, const sb_host *host, int launcher)
{
    const gw_config *config = gateway->config;
    gw_core *self = gw_alloc(sizeof *self);
    *self = (gw_core){
        .gateway = gateway,
        .host = host,
        .kernels = {gateway, host, gw_launcher_new(gateway->loop, launcher, host->runtime), 0},
        .templates = gw_alloc(config->template_count * sizeof *self->templates),
        .by_id = gw_must(zhashx_new())};
    gw_timer_init(&self->progress, gateway->loop, check_progress, self);
    for (size_t i = 0; i < config->template_count; i++)
        gw_template_init(&self->templates[i], self, &config->templates[i]);
    return self;
}

void gw_core_destroy(gw_core **core_p)
{
    gw_core *self = *core_p;
    if (!self)
        return;
    while (self->first)
        gw_session_unlist(self->first);
    gw_snapshots_unload(self);
    for (size_t i = 0; i < self->gateway->config->template_count; i++)
        gw_template_release(&self->templates[i]);
    gw_launcher_destroy(&self->kernels.launcher);
    zhashx_destroy(&self->by_id);
    free(self->templates);
    free(self);
    *core_p = NULL;
}

static void listed(void *context, sb_answer *answer, const gw_error *error)
{
    gw_core *self = context;
    if (self->stopping)
        return;
    if (error) {
        self->done(self->done_context, error);
        return;
    }
    gw_storage_reconcile(self, answer->body);
    for (size_t i = 0; i < self->gateway->config->template_count; i++)
        gw_template_prepare(&self->templates[i]);
    gw_timer_start(&self->progress, 0);
}

void gw_core_start(gw_core *core, gw_done *done, void *context)
{
    gw_error error;
    core->done = done;
    core->done_context = context;
    gw_room_check(core);
    if (gw_sessions_load(core, &error) && gw_snapshots_load(core, &error) &&
        gw_journals_load(core, &error))
        gw_launcher_call(core->kernels.launcher, &(sb_request){.operation = SB_LIST}, listed, core);
    else
        done(context, &error);
}

static void stop_session(gw_session *session, const gw_error *why)
{
    if (session->transient || session->creating) {
        gw_session_end(session, GW_SELF, "the gateway stopped", NULL, NULL);
        return;
    }
    gw_session_suspend(session);
    gw_ops_cancel(session, why);
    gw_leases_fail_waiting(session, why);
    gw_clients_end(session, why);
    if (!session->facts.deleted)
        gw_op_add(session, &gw_op_stop, GW_SELF, false, NULL, NULL);
}

void gw_core_stop(gw_core *core, gw_done *done, void *context)
{
    gw_error why = {0};
    gw_fail_stopping(&why);
    core->stopping = true;
    core->done = done;
    core->done_context = context;
    gw_timer_stop(&core->upkeep);
    gw_session *session = core->first ? gw_session_hold(core->first) : NULL;
    while (session) {
        stop_session(session, &why);
        gw_session *next = gw_session_next(core->gateway, GW_SELF, session);
        gw_session_release(&session);
        session = next ? gw_session_hold(next) : NULL;
    }
    for (size_t i = 0; i < core->gateway->config->template_count; i++)
        gw_template_stop(&core->templates[i]);
    gw_timer_start(&core->progress, 0);
}
