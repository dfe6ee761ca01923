#include "gateway/session/snapshot.h"

#include "gateway/session/internal.h"
#include "gateway/session/quota.h"
#include "gateway/store/audit.h"
#include "gateway/store/history.h"
#include "gateway/store/records.h"
#include "sandbox/smallfile.h"

#define NAME_SIZE 129
#define MAX_SNAPSHOTS 10000
#define OLD_DEFAULT_TTL_S 604800
#define LONGEST_SAVE_S 600

static int64_t number(const gw_snapshot *self, const char *name)
{
    return json_integer_value(json_object_get(self->record, name));
}

static bool has_text(const gw_snapshot *self, const char *name, const char *text)
{
    return !strcmp(sb_json_text(self->record, name), text);
}

gw_snapshot *gw_snapshot_make(gw_core *core, const char *id, json_t *record)
{
    gw_snapshot *self = gw_alloc(sizeof *self), **end = &core->snapshots;
    *self = (gw_snapshot){.core = core, .holds = 1, .record = gw_must(record)};
    gw_id_copy(self->id, id);
    while (*end)
        end = &(*end)->next;
    return *end = self;
}

static void forget(gw_snapshot *self)
{
    gw_snapshot **link = &self->core->snapshots;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    json_decref(self->record);
    free(self);
}

gw_snapshot *gw_snapshot_hold(gw_snapshot *snapshot)
{
    if (snapshot)
        snapshot->holds++;
    return snapshot;
}

void gw_snapshot_release(gw_snapshot **snapshot_p)
{
    gw_snapshot *self = *snapshot_p;
    *snapshot_p = NULL;
    if (!self || --self->holds > 0)
        return;
    if (!self->forgotten) {
        gw_history_drop(self->core->gateway->history, self->id);
        gw_storage_remove(self->core, NULL, NULL, self->id, NULL, NULL);
    }
    forget(self);
}

void gw_snapshot_forget(gw_snapshot **snapshot_p)
{
    if (*snapshot_p)
        (*snapshot_p)->forgotten = true;
    gw_snapshot_release(snapshot_p);
}

static void set_ttl(gw_snapshot *self, double ttl_s)
{
    int64_t expires_us = gw_unix_us() + (int64_t)(ttl_s * GW_SECOND_US);
    json_object_set_new(self->record, "ttl_s", json_real(ttl_s));
    json_object_set_new(self->record, "expires_unix_us", json_integer(ttl_s > 0 ? expires_us : 0));
}

/* If the record cannot be written, the next start makes the same change. */
static void change_ttl(gw_snapshot *self, double ttl_s)
{
    gw_error ignored;
    set_ttl(self, ttl_s);
    (void)gw_records_put(self->core->gateway->records, "snapshot", self->id, self->record,
                         &ignored);
}

/* The expiry counts from the end of the save, and the creation is its start. */
static bool was_given_ttl(const gw_snapshot *self, double ttl_s)
{
    int64_t life_us = number(self, "expires_unix_us") - number(self, "created_unix_us");
    double save_s = (double)life_us / GW_SECOND_US - ttl_s;
    return ttl_s > 0 && save_s >= 0 && save_s < LONGEST_SAVE_S;
}

/* A record without "ttl_s" is from a version in which named snapshots got the default expiry. */
static void drop_default_expiry(gw_snapshot *self)
{
    if (!json_object_get(self->record, "ttl_s") && !has_text(self, "name", "") &&
        (was_given_ttl(self, OLD_DEFAULT_TTL_S) ||
         was_given_ttl(self, self->core->gateway->config->snapshot_ttl_s)))
        change_ttl(self, 0);
}

bool gw_snapshots_load(gw_core *core, gw_error *error)
{
    json_auto_t *records = gw_records_load(core->gateway->records, "snapshot", error);
    const char *id;
    json_t *record;
    json_object_foreach (records, id, record) {
        if (!gw_record_is_readable(record, "snapshot", id, error))
            return false;
        gw_snapshot *self = gw_snapshot_make(core, id, json_incref(record));
        self->stored = true;
        drop_default_expiry(self);
    }
    return records;
}

void gw_snapshots_unload(gw_core *core)
{
    while (core->snapshots)
        forget(core->snapshots);
}

static bool may_see(const gw_caller *caller, const gw_snapshot *self)
{
    return self->stored && (caller->admin || has_text(self, "tenant", caller->tenant));
}

static gw_snapshot *find_named(gw_core *core, const char *tenant, const char *name)
{
    for (gw_snapshot *self = core->snapshots; *name && self; self = self->next)
        if (self->stored && has_text(self, "tenant", tenant) && has_text(self, "name", name))
            return self;
    return NULL;
}

gw_snapshot *gw_snapshot_find(gw_core *core, const gw_caller *caller, const char *id_or_name,
                              gw_error *error)
{
    for (gw_snapshot *self = core->snapshots; self; self = self->next)
        if (may_see(caller, self) && !strcmp(self->id, id_or_name))
            return self;
    gw_snapshot *named = find_named(core, caller->tenant, id_or_name);
    if (!named)
        gw_fail(error, 404, "snapshot_not_found",
                "There is no snapshot \"%.*s\". It may have been deleted, or have expired.",
                NAME_SIZE, id_or_name);
    return named;
}

static json_t *date(int64_t unix_us)
{
    char text[KP_DATE_SIZE];
    kp_date_format(unix_us, text);
    return unix_us ? json_string(text) : json_null();
}

static json_t *describe(const gw_snapshot *self)
{
    json_t *shown = json_pack("{ss}", "id", self->id);
    const char *const members[] = {"name", "session", "template", "tenant", "limits", "size_bytes"};
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        json_object_set(shown, members[i], json_object_get(self->record, members[i]));
    json_object_set_new(shown, "created_at", date(number(self, "created_unix_us")));
    json_object_set_new(shown, "expires_at", date(number(self, "expires_unix_us")));
    return shown;
}

json_t *gw_snapshot_list(gw_gateway *gateway, const gw_caller *caller)
{
    json_t *list = json_array();
    for (const gw_snapshot *self = gateway->core->snapshots; self; self = self->next)
        if (may_see(caller, self))
            json_array_append_new(list, describe(self));
    return list;
}

json_t *gw_snapshot_describe(gw_gateway *gateway, const gw_caller *caller, const char *id_or_name,
                             gw_error *error)
{
    const gw_snapshot *self = gw_snapshot_find(gateway->core, caller, id_or_name, error);
    return self ? describe(self) : NULL;
}

static void report(const gw_snapshot *self, const gw_caller *caller, const char *event)
{
    gw_audit_entry entry = {.event = event,
                            .caller = caller,
                            .tenant = sb_json_text(self->record, "tenant"),
                            .session = sb_json_text(self->record, "session"),
                            .details = json_pack("{ss sO}", "snapshot", self->id, "name",
                                                 json_object_get(self->record, "name"))};
    (void)gw_audit_write(self->core->gateway->audit, &entry, NULL); /* It logs. */
}

/* On a full disk the record stays for now, and the next start drops it. */
static bool discard(gw_snapshot *self, const gw_caller *caller, const char *event, gw_error *error)
{
    if (!gw_records_delete(self->core->gateway->records, "snapshot", self->id, error) &&
        error->status != 507)
        return false;
    gw_storage_mark_deleted(self->core, self->id);
    report(self, caller, event);
    self->stored = false;
    gw_snapshot_release(&self);
    return true;
}

bool gw_snapshot_delete(gw_gateway *gateway, const gw_caller *caller, const char *id_or_name,
                        gw_error *error)
{
    gw_snapshot *self = gw_snapshot_find(gateway->core, caller, id_or_name, error);
    return self && discard(self, caller, "snapshot.delete", error);
}

static bool is_pinned(const gw_snapshot *self)
{
    return json_is_true(json_object_get(self->record, "pinned"));
}

void gw_snapshot_pin(gw_gateway *gateway, const char *id)
{
    gw_error missing;
    gw_snapshot *self = gw_snapshot_find(gateway->core, GW_SELF, id, &missing);
    if (!self || is_pinned(self))
        return;
    json_object_set_new(self->record, "pinned", json_true());
    change_ttl(self, 0);
}

static void unpin_if_orphaned(gw_snapshot *self)
{
    gw_gateway *gateway = self->core->gateway;
    gw_error missing;
    if (!self->stored || !is_pinned(self) ||
        gw_session_find(gateway, GW_SELF, sb_json_text(self->record, "session"), &missing))
        return;
    json_object_del(self->record, "pinned");
    change_ttl(self, gateway->config->snapshot_ttl_s);
}

void gw_snapshots_expire(gw_core *core)
{
    int64_t now_us = gw_unix_us();
    gw_error ignored; /* The next round tries again. */
    for (gw_snapshot *self = core->snapshots, *next; self; self = next) {
        next = self->next;
        unpin_if_orphaned(self);
        int64_t expires_us = number(self, "expires_unix_us");
        if (self->stored && expires_us && expires_us <= now_us)
            (void)discard(self, GW_SELF, "snapshot.expire", &ignored);
    }
}

static int64_t estimate(gw_session *session, bool with_workspace)
{
    gw_usage usage = gw_session_usage(session);
    return (usage.memory_bytes ? usage.memory_bytes : GW_USUAL_MEMORY_BYTES) +
           (with_workspace ? usage.disk_bytes : 0);
}

bool gw_snapshot_reserve(gw_op *op, bool with_workspace, gw_error *error)
{
    gw_core *core = op->session->core;
    int64_t needed = estimate(op->session, with_workspace), used = core->saving_bytes;
    for (const gw_snapshot *self = core->snapshots; self; self = self->next)
        used += self->stored ? number(self, "size_bytes") : 0;
    for (const gw_session *session = core->first; session; session = session->next)
        used += session->body.hibernation_bytes;
    int64_t budget_mb = core->gateway->config->snapshot_budget_mb;
    if (used + needed > budget_mb * GW_MB)
        return gw_fail(error, 507, "snapshot_budget",
                       "Snapshots and hibernated sessions hold %lld MB, this needs about %lld, and "
                       "snapshot_budget_mb is %lld. Delete some, or raise the budget.",
                       (long long)(used / GW_MB), (long long)(needed / GW_MB),
                       (long long)budget_mb);
    if (!gw_room_admit(core, core->saving_bytes + needed, error))
        return false;
    op->reserved_bytes = needed;
    core->saving_bytes += needed;
    return true;
}

void gw_session_carry_on(gw_session *session)
{
    if (!session->kernel)
        return;
    gw_kernel_continue(session->kernel);
    if (session->paused)
        (void)gw_session_freeze(session); /* Its processes are stopped even so. */
    else
        gw_session_use(session);
}

static void saved(void *context, const json_t *manifest, const gw_error *error)
{
    gw_op *op = context;
    gw_session_carry_on(op->session);
    if (!error)
        json_object_set(op->snapshot->record, "size_bytes",
                        json_object_get(manifest, "size_bytes"));
    op->then(op, error);
}

void gw_snapshot_save(gw_op *op, bool durable, gw_done *then)
{
    gw_session *session = op->session;
    const gw_session_facts *facts = &session->facts;
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    op->then = then;
    op->snapshot = gw_snapshot_make(
        session->core, id,
        json_pack("{si sn ss ss ss so sO sO sO sI}", "format", GW_RECORD_FORMAT, "name", "session",
                  facts->id, "template", facts->template_name, "tenant", facts->tenant, "limits",
                  sb_limits_to_json(&facts->limits), "env", facts->env, "allow", facts->allow,
                  "imprint", session->body.imprint, "created_unix_us", (json_int_t)gw_unix_us()));
    gw_history_copy(session->core->gateway->history, facts->id, id);
    gw_kernel_save(session->kernel, id, SB_WITH_WORKSPACE | (durable ? SB_DURABLE : SB_DISPOSABLE),
                   saved, op);
}

typedef struct {
    char name[NAME_SIZE];
    double ttl_s;
    json_t *shown;
    gw_snapshot_done *done;
    void *context;
} order;

static bool has_room(gw_session *session, const char *name, gw_error *error)
{
    size_t count = 0;
    for (const gw_snapshot *self = session->core->snapshots; self; self = self->next)
        count++;
    if (count > MAX_SNAPSHOTS)
        return gw_fail(error, 507, "snapshot_budget",
                       "The gateway holds at most %d snapshots. Delete some.", MAX_SNAPSHOTS);
    return !find_named(session->core, session->facts.tenant, name) ||
           gw_fail(error, 409, "snapshot_exists",
                   "There is a snapshot \"%s\" already. Delete it, or choose another name.", name);
}

static void store(void *context, const gw_error *error)
{
    gw_op *op = context;
    order *wanted = op->context;
    gw_snapshot *self = op->snapshot;
    gw_records *records = self->core->gateway->records;
    if (*wanted->name)
        json_object_set_new(self->record, "name", json_string(wanted->name));
    set_ttl(self, wanted->ttl_s);
    gw_error failure;
    if (error || !has_room(op->session, wanted->name, &failure) ||
        !gw_records_put(records, "snapshot", self->id, self->record, &failure)) {
        gw_op_finish(op, error ? error : &failure);
        return;
    }
    gw_snapshot_hold(self)->stored = true;
    wanted->shown = describe(self);
    report(self, &op->caller, "snapshot.create");
    gw_records_sync(records, gw_op_finish, op);
}

static void take(gw_op *op)
{
    gw_session *session = op->session;
    const order *wanted = op->context;
    gw_error error;
    if (has_room(session, wanted->name, &error) &&
        gw_quota_admit_snapshot(session->core->gateway, session->facts.tenant,
                                estimate(session, true), &error) &&
        gw_snapshot_reserve(op, true, &error))
        gw_snapshot_save(op, true, store);
    else
        gw_op_finish(op, &error);
}

static void taken(void *context, const gw_error *error)
{
    order *wanted = context;
    wanted->done(wanted->context, error ? NULL : wanted->shown, error);
    json_decref(wanted->shown);
    free(wanted);
}

static bool read_order(kp_span request, order *wanted, gw_error *error)
{
    kp_span name, ttl;
    const gw_field fields[] = {
        {"name", KP_JSON_STRING, &name, false}, {"ttl", KP_JSON_NUMBER, &ttl, false}, {0}};
    if (!gw_fields_read(request, "the request", fields, error) ||
        !gw_field_text(name, "name", wanted->name, sizeof wanted->name, error) ||
        !gw_field_number(ttl, "ttl", 0, GW_MAX_SECONDS, &wanted->ttl_s, error))
        return false;
    if (name.size && !ttl.size)
        wanted->ttl_s = 0;
    return !name.size ||
           (*wanted->name && !strchr(wanted->name, '/') && !sb_id_is_valid(wanted->name)) ||
           gw_fail(error, 400, "invalid_request",
                   "\"name\" must not be empty, hold a slash, or look like an id.");
}

void gw_snapshot_take(gw_session *session, const gw_caller *caller, kp_span request,
                      gw_snapshot_done *done, void *context)
{
    static const gw_op_kind kind = {
        .name = "snapshot", .run = take, .needs_kernel = true, .needs_rest = true};
    order *wanted = gw_alloc(sizeof *wanted);
    *wanted = (order){
        .ttl_s = session->core->gateway->config->snapshot_ttl_s, .done = done, .context = context};
    gw_error error;
    if (read_order(request, wanted, &error) && gw_core_can_save(session->core, &error))
        gw_op_ask(session, &kind, caller, taken, wanted);
    else
        taken(wanted, &error);
}
