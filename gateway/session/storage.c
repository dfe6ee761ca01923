/* Keeps the state folder and the records in agreement. A missing record is no reason to remove a
 * volume or a snapshot, since the records may be old or damaged. That takes proof: a tombstone,
 * which is a record that it was deleted, or the launcher's word that nobody was ever given it. */
#include "gateway/session/internal.h"
#include "gateway/session/snapshot.h"
#include "gateway/store/history.h"
#include "gateway/store/records.h"
#include "sandbox/smallfile.h"

#define TOMBSTONE "tombstone"

/* Sets of ids, as the names of objects. */
typedef struct {
    json_t *sandboxes, *volumes, *snapshots; /* That no record has claimed yet. */
    json_t *removable;
} inventory;

typedef struct {
    gw_core *core;
    char volume[SB_ID_SIZE], snapshot[SB_ID_SIZE];
    gw_done *done;
    void *context;
} removal;

/* A cluster has no folder to set things aside in, and keeps its records itself. */
static bool needs_proof(const gw_core *core)
{
    return !core->host->runtime->runs_elsewhere && !core->gateway->config->ephemeral;
}

void gw_storage_mark_deleted(gw_core *core, const char *id)
{
    json_auto_t *record = json_pack("{si}", "format", GW_RECORD_FORMAT);
    gw_error ignored; /* Without it, a crash before the removal has the files set aside. */
    if (*id && needs_proof(core))
        (void)gw_records_put(core->gateway->records, TOMBSTONE, id, record, &ignored);
}

static void drop_tombstone(gw_core *core, const char *id)
{
    gw_error ignored; /* The next start tries again. */
    if (*id && needs_proof(core))
        (void)gw_records_delete(core->gateway->records, TOMBSTONE, id, &ignored);
}

static void removed(void *context, const gw_error *error)
{
    removal *self = context;
    if (!error) {
        drop_tombstone(self->core, self->volume);
        drop_tombstone(self->core, self->snapshot);
    }
    if (self->done)
        self->done(self->context, error);
    free(self);
}

void gw_storage_remove(gw_core *core, const char *sandbox, const char *volume, const char *snapshot,
                       gw_done *done, void *context)
{
    removal *self = gw_alloc(sizeof *self);
    *self = (removal){.core = core, .done = done, .context = context};
    gw_id_copy(self->volume, volume);
    gw_id_copy(self->snapshot, snapshot);
    gw_launcher_remove(core->kernels.launcher, sandbox, volume, snapshot, removed, self);
}

static json_t *set_of(const json_t *listing, const char *name)
{
    const json_t *ids = json_object_get(listing, name);
    json_t *set = json_object();
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_object_set_new(set, json_string_value(json_array_get(ids, i)), json_true());
    return set;
}

/* A record without its volume was deleted when the disk was too full to say so. */
static void claim_for_sessions(gw_core *core, inventory *found)
{
    for (gw_session *session = core->first, *next; session; session = next) {
        next = session->next;
        json_object_del(found->sandboxes, session->body.sandbox);
        if (json_object_del(found->volumes, session->body.volume) < 0) {
            *session->body.hibernation = 0;
            gw_session_end(session, GW_SELF, "its workspace is gone", NULL, NULL);
            continue;
        }
        json_object_del(found->snapshots, session->body.hibernation);
        if (*session->body.sandbox && !session->recovered)
            gw_op_add(session, &gw_op_wake, GW_SELF, false, NULL, NULL);
    }
}

static void claim_snapshots(gw_core *core, inventory *found)
{
    gw_error ignored; /* The next start tries again. */
    for (gw_snapshot *snapshot = core->snapshots, *next; snapshot; snapshot = next) {
        next = snapshot->next;
        if (json_object_del(found->snapshots, snapshot->id) < 0)
            (void)gw_snapshot_delete(core->gateway, GW_SELF, snapshot->id, &ignored);
    }
    json_auto_t *templates = gw_records_load(core->gateway->records, "template", &ignored);
    const char *name;
    json_t *record;
    json_object_foreach (templates, name, record) {
        const char *id = sb_json_text(record, "snapshot");
        json_object_set_new(found->removable, id, json_true());
        if (!gw_template_find(core, name, &ignored) || json_object_del(found->snapshots, id) < 0)
            (void)gw_records_delete(core->gateway->records, "template", name, &ignored);
    }
}

static void apply_tombstones(gw_core *core, inventory *found)
{
    gw_error ignored; /* Their files are then set aside. */
    json_auto_t *tombstones =
        needs_proof(core) ? gw_records_load(core->gateway->records, TOMBSTONE, &ignored) : NULL;
    const char *id;
    json_t *record;
    json_object_foreach (tombstones, id, record) {
        if (json_object_get(found->volumes, id) || json_object_get(found->snapshots, id))
            json_object_set_new(found->removable, id, json_true());
        else
            drop_tombstone(core, id);
    }
}

static void swept(void *context, const gw_error *error)
{
    (void)error; /* The launcher's client has logged it. */
    ((gw_core *)context)->sweeps--;
}

static void put_aside(void *context, sb_answer *answer, const gw_error *error)
{
    (void)answer;
    if (error)
        gw_log(GW_LOG_ERROR, "set_aside.failed", "cause", error->message);
    swept(context, NULL);
}

static void sweep(gw_core *core, const inventory *found, const char *volume, const char *snapshot)
{
    const char *id = volume ? volume : snapshot;
    core->sweeps++;
    if (!needs_proof(core) || json_object_get(found->removable, id)) {
        if (snapshot)
            gw_history_drop(core->gateway->history, snapshot);
        gw_storage_remove(core, NULL, volume, snapshot, swept, core);
        return;
    }
    gw_log(GW_LOG_WARNING, "state.set_aside", "path",
           sb_path_of(SB_SET_ASIDE_FOLDER "/%s/%s", volume ? "volumes" : "snapshots", id).text,
           "reason", "state.db has no record of it");
    sb_request request = {.operation = SB_REMOVE, .flags = SB_SET_ASIDE};
    gw_id_copy(request.volume, volume);
    gw_id_copy(request.snapshot, snapshot);
    gw_launcher_call(core->kernels.launcher, &request, put_aside, core);
}

void gw_storage_reconcile(gw_core *core, const json_t *listing)
{
    json_auto_t *sandboxes = set_of(listing, "sandboxes");
    json_auto_t *volumes = set_of(listing, "volumes");
    json_auto_t *snapshots = set_of(listing, "snapshots");
    json_auto_t *leftovers = set_of(listing, "leftovers");
    json_auto_t *removable = json_object();
    inventory found = {sandboxes, volumes, snapshots, removable};
    claim_for_sessions(core, &found);
    claim_snapshots(core, &found);
    apply_tombstones(core, &found);
    const char *id;
    json_t *present;
    bool lacks_records = false;
    json_object_foreach (volumes, id, present) {
        if (json_object_get(leftovers, id))
            json_object_set(removable, id, present);
        lacks_records |= needs_proof(core) && !json_object_get(removable, id);
    }
    /* A session whose record comes back needs its journal, and the guard of its running cell. */
    if (!lacks_records) {
        json_object_update(removable, leftovers);
        gw_journals_remove_unowned(core);
    }
    json_object_foreach (sandboxes, id, present) {
        core->sweeps++;
        gw_launcher_remove(core->kernels.launcher, id, NULL, NULL, swept, core);
    }
    json_object_foreach (volumes, id, present)
        sweep(core, &found, id, NULL);
    json_object_foreach (snapshots, id, present)
        sweep(core, &found, NULL, id);
}
