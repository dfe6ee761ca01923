/* The core's start, which makes the state folder and the records agree, and its stop. */
#include "gateway/core/internal.h"
#include "gateway/core/snapshot.h"
#include "gateway/store/history.h"
#include "gateway/store/records.h"
#include "sandbox/smallfile.h"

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

/* A new object with the ids of an array as its names. */
static json_t *set_of(const json_t *ids)
{
    json_t *set = json_object();
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_object_set_new(set, json_string_value(json_array_get(ids, i)), json_true());
    return set;
}

static void swept(void *context, const gw_error *error)
{
    (void)error; /* The launcher's client has logged it. */
    ((gw_core *)context)->sweeps--;
}

static void sweep(gw_core *self, json_t *const unowned[3])
{
    for (int kind = 0; kind < 3; kind++) {
        for (void *entry = json_object_iter(unowned[kind]); entry;
             entry = json_object_iter_next(unowned[kind], entry)) {
            const char *ids[3] = {0};
            ids[kind] = json_object_iter_key(entry);
            if (kind == 2)
                gw_history_drop(self->gateway->history, ids[kind]);
            self->sweeps++;
            gw_launcher_remove(self->kernels.launcher, ids[0], ids[1], ids[2], swept, self);
        }
    }
}

/* A record without its files was deleted when the disk was too full to say so. */
static void claim_for_sessions(gw_core *self, json_t *sandboxes, json_t *volumes, json_t *snapshots)
{
    for (gw_session *session = self->first, *next; session; session = next) {
        next = session->next;
        json_object_del(sandboxes, session->body.sandbox);
        json_object_del(snapshots, session->body.hibernation);
        if (json_object_del(volumes, session->body.volume) < 0)
            gw_session_end(session, GW_SELF, "its workspace is gone", NULL, NULL);
        else if (*session->body.sandbox)
            gw_op_add(session, &gw_op_wake, GW_SELF, false, NULL, NULL);
    }
}

static void claim_snapshots(gw_core *self, json_t *snapshots)
{
    gw_error ignored; /* The next start tries again. */
    for (gw_snapshot *snapshot = self->snapshots, *next; snapshot; snapshot = next) {
        next = snapshot->next;
        if (json_object_del(snapshots, snapshot->id) < 0)
            (void)gw_snapshot_delete(self->gateway, GW_SELF, snapshot->id, &ignored);
    }
    json_auto_t *templates = gw_records_load(self->gateway->records, "template", &ignored);
    const char *name;
    json_t *record;
    json_object_foreach (templates, name, record) {
        if (!gw_template_find(self, name, &ignored) ||
            json_object_del(snapshots, sb_json_text(record, "snapshot")) < 0)
            (void)gw_records_delete(self->gateway->records, "template", name, &ignored);
    }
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
    json_auto_t *sandboxes = set_of(json_object_get(answer->body, "sandboxes"));
    json_auto_t *volumes = set_of(json_object_get(answer->body, "volumes"));
    json_auto_t *snapshots = set_of(json_object_get(answer->body, "snapshots"));
    claim_for_sessions(self, sandboxes, volumes, snapshots);
    claim_snapshots(self, snapshots);
    sweep(self, (json_t *[]){sandboxes, volumes, snapshots});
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
    if (gw_sessions_load(core, &error) && gw_snapshots_load(core, &error))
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
    gw_ops_cancel(session, why);
    gw_cells_fail_queued(session, GW_CELL_INTERRUPTED, "the gateway stopped");
    gw_pending_fail(session, false, "the gateway stopped");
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
