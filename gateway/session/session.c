/* The list of sessions, and what can be told of each. */
#include <sys/statvfs.h>

#include "gateway/session/internal.h"
#include "gateway/store/audit.h"

#define QUOTED_ID_BYTES 64
/* What waits for a kernel is in the gateway's memory, which no sandbox's limit counts. */
#define FREELY_QUEUED_BYTES ((size_t)1 << 20)
#define MAX_QUEUED_BYTES_PER_TENANT ((size_t)512 << 20)

const char *gw_state_name(gw_state state)
{
    static const char *const names[] = {"starting", "idle", "busy", "paused", "hibernated", "dead"};
    return names[state];
}

gw_session *gw_session_new(gw_core *core, const char *id)
{
    gw_session *self = gw_alloc(sizeof *self);
    *self = (gw_session){
        .core = core,
        .previous = core->last,
        .serial = ++core->serial,
        .holds = 1,
        .notes = json_object(),
        .workspace = -1,
        .cells_end = &self->cells,
        .pending_end = &self->pending,
        .journal = {.file = GW_LOGFILE_CLOSED, .batch.limit = GW_JOURNAL_MAX_BATCH_BYTES},
        .last_used_us = gw_clock_us()};
    gw_id_copy(self->facts.id, id);
    gw_timer_init(&self->advance, core->gateway->loop, gw_session_advance, self);
    gw_interrupt_init(self);
    *(core->last ? &core->last->next : &core->first) = self;
    core->last = self;
    zhashx_insert(core->by_id, self->facts.id, self);
    core->session_count++;
    return self;
}

void gw_session_unlist(gw_session *session)
{
    gw_core *core = session->core;
    *(session->previous ? &session->previous->next : &core->first) = session->next;
    *(session->next ? &session->next->previous : &core->last) = session->previous;
    zhashx_delete(core->by_id, session->facts.id);
    core->session_count--;
    session->facts.deleted = true;
    gw_session_release(&session);
}

gw_session *gw_session_hold(gw_session *session)
{
    session->holds++;
    return session;
}

void gw_session_release(gw_session **session_p)
{
    gw_session *self = *session_p;
    *session_p = NULL;
    if (!self || --self->holds > 0)
        return;
    self->core->heap_has_shrunk = true;
    gw_timer_stop(&self->advance);
    gw_interrupt_stop(self);
    gw_journal_release(&self->journal);
    gw_position_destroy(&self->position);
    if (self->workspace >= 0)
        close(self->workspace);
    json_decref(self->facts.env);
    json_decref(self->facts.allow);
    gw_output_hints_release(&self->output_hints);
    json_decref(self->notes);
    json_decref(self->body.imprint);
    free(self->facts.metadata);
    free(self->facts.exit_reason);
    free(self);
}

static bool may_see(const gw_caller *caller, const gw_session *session)
{
    return caller->admin || !strcmp(caller->tenant, session->facts.tenant);
}

static bool fail_unknown(const char *id, gw_error *error)
{
    return gw_fail(error, 404, "session_not_found",
                   "There is no session \"%.*s\". It may have been deleted, or have expired.",
                   QUOTED_ID_BYTES, id);
}

gw_session *gw_session_find(gw_gateway *gateway, const gw_caller *caller, const char *id,
                            gw_error *error)
{
    gw_session *session = zhashx_lookup(gateway->core->by_id, id);
    if (session && may_see(caller, session))
        return session;
    fail_unknown(id, error);
    return NULL;
}

gw_session *gw_session_next(gw_gateway *gateway, const gw_caller *caller, const gw_session *after)
{
    gw_session *next = after && !after->facts.deleted ? after->next : gateway->core->first;
    while (next && ((after && next->serial <= after->serial) || !may_see(caller, next)))
        next = next->next;
    return next;
}

bool gw_fail_stopping(gw_error *error)
{
    return gw_fail(error, 503, "stopping", "The gateway is stopping. Try again when it is back.");
}

bool gw_session_check(const gw_session *session, gw_error *error)
{
    /* Whoever waits for a new session knows no id that could be missing. */
    if (session->facts.deleted && !(session->creating && session->core->stopping))
        return fail_unknown(session->facts.id, error);
    return !session->core->stopping || gw_fail_stopping(error);
}

bool gw_session_may_queue(const gw_session *session, size_t bytes, gw_error *error)
{
    if (session->cell_bytes + session->pending_bytes + bytes <= FREELY_QUEUED_BYTES)
        return true;
    size_t held = 0;
    for (const gw_session *other = session->core->first; other; other = other->next)
        if (!strcmp(other->facts.tenant, session->facts.tenant))
            held += other->cell_bytes + other->pending_bytes;
    if (!held || held + bytes <= MAX_QUEUED_BYTES_PER_TENANT)
        return true;
    gw_fail(error, 429, "queue_full",
            "At most %zu MiB of cells and messages may wait in a tenant's sessions. Let some "
            "finish.",
            MAX_QUEUED_BYTES_PER_TENANT >> 20);
    error->retry_after_s = 1;
    return false;
}

bool gw_core_can_save(const gw_core *core, gw_error *error)
{
    return core->host->checkpoints ||
           gw_fail(error, 501, "not_supported", "That is not supported by this runtime: %s.",
                   core->host->no_checkpoints.text);
}

const gw_session_facts *gw_session_facts_of(const gw_session *session)
{
    return &session->facts;
}

gw_side_work *gw_session_side_work(gw_session *session)
{
    return &session->side_work;
}

gw_gateway *gw_session_gateway(const gw_session *session)
{
    return session->core->gateway;
}

gw_state gw_session_state(const gw_session *session)
{
    if (session->facts.deleted)
        return GW_DEAD;
    /* A kernel that an earlier gateway left at work, or with clients, is about to be back. */
    bool returning = gw_pending_any_sent(session) || (session->position && *session->body.sandbox);
    if (!session->kernel && returning && !session->paused)
        return gw_session_is_busy(session) ? GW_BUSY : GW_IDLE;
    if (!session->kernel && returning && *session->body.sandbox)
        return GW_PAUSED;
    bool on_its_way = (session->running && session->running->source) ||
                      (session->ops && session->ops->kind->is_start);
    if (session->creating || (!session->kernel && on_its_way))
        return GW_STARTING;
    if (session->kernel && session->paused)
        return GW_PAUSED;
    if (session->kernel)
        return gw_session_is_busy(session) ? GW_BUSY : GW_IDLE;
    if (*session->body.sandbox)
        return GW_PAUSED;
    return *session->body.hibernation ? GW_HIBERNATED : GW_DEAD;
}

void gw_session_use(gw_session *session)
{
    session->last_used_us = gw_clock_us();
    session->next_hibernation_us = 0;
    session->quiet = false;
}

void gw_session_touch(gw_session *session)
{
    gw_session_use(session);
    session->facts.last_activity_unix_us = gw_unix_us();
}

int64_t gw_session_memory_bytes(const gw_session *session)
{
    if (!session->kernel)
        return 0;
    return gw_kernel_is_frozen(session->kernel)
               ? session->frozen_memory_bytes
               : sb_cgroup_memory_bytes(gw_kernel_cgroup(session->kernel));
}

static void measure_disk(gw_session *self)
{
    struct statvfs status;
    /* A cramped one has no free block, whatever it holds. */
    if (self->workspace < 0 || !self->core->host->mke2fs[0] || self->core->cramped ||
        self->recaps || fstatvfs(self->workspace, &status))
        return;
    int64_t used =
        self->facts.limits.disk_mb * GW_MB - (int64_t)(status.f_bavail * status.f_frsize);
    self->disk_bytes = used < 0 ? 0 : used;
}

void gw_session_close_workspace(gw_session *session)
{
    measure_disk(session);
    gw_work_close(session->core->gateway->loop, session->workspace);
    session->workspace = -1;
}

gw_usage gw_session_usage(gw_session *session)
{
    measure_disk(session);
    int64_t cpu_us = session->kernel ? sb_cgroup_cpu_us(gw_kernel_cgroup(session->kernel)) : 0;
    return (gw_usage){.cpu_seconds = (double)(session->past_cpu_us + cpu_us) / GW_SECOND_US,
                      .memory_bytes = gw_session_memory_bytes(session),
                      .disk_bytes = session->disk_bytes};
}

static void write_date(int64_t unix_us, kp_buffer *out)
{
    char date[KP_DATE_SIZE];
    kp_date_format(unix_us, date);
    if (unix_us)
        kp_json_write_string(out, kp_span_of(date));
    else
        kp_buffer_add_text(out, "null");
}

void gw_session_write(gw_session *session, kp_buffer *out)
{
    const gw_session_facts *facts = &session->facts;
    gw_usage usage = gw_session_usage(session);
    kp_buffer_format(out, "{\"id\":\"%s\",\"template\":\"%s\",\"tenant\":\"%s\",\"state\":\"%s\"",
                     facts->id, facts->template_name, facts->tenant,
                     gw_state_name(gw_session_state(session)));
    kp_buffer_add_text(out, ",\"created_at\":");
    write_date(facts->created_unix_us, out);
    kp_buffer_add_text(out, ",\"last_activity\":");
    write_date(facts->last_activity_unix_us, out);
    kp_buffer_add_text(out, ",\"expires_at\":");
    write_date(facts->expires_unix_us, out);
    if (facts->idle_timeout_s > 0)
        kp_buffer_format(out, ",\"idle_timeout\":%.15g", facts->idle_timeout_s);
    else
        kp_buffer_add_text(out, ",\"idle_timeout\":null");
    json_auto_t *limits = sb_limits_to_json(&facts->limits);
    kp_buffer_add_text(out, ",\"limits\":");
    gw_json_write(out, limits);
    kp_buffer_format(out, ",\"usage\":{\"cpu_seconds\":%.3f,\"memory_mb\":%.1f,\"disk_mb\":%.1f}",
                     usage.cpu_seconds, (double)usage.memory_bytes / GW_MB,
                     (double)usage.disk_bytes / GW_MB);
    kp_buffer_add_text(out, ",\"network\":{\"allow\":");
    gw_json_write(out, facts->allow);
    kp_buffer_format(out, "},\"metadata\":%s,\"exit_reason\":", facts->metadata);
    if (facts->exit_reason)
        kp_json_write_string(out, kp_span_of(facts->exit_reason));
    else
        kp_buffer_add_text(out, "null");
    bool frozen = session->kernel && gw_kernel_is_frozen(session->kernel);
    kp_buffer_format(out, ",\"frozen\":%s,\"connections\":%u,\"state_lost\":%s}",
                     frozen ? "true" : "false", facts->connections,
                     session->state_lost ? "true" : "false");
}

bool gw_session_audit(gw_session *session, const gw_caller *caller, const char *event, kp_span code,
                      json_t *details, gw_error *error)
{
    gw_audit_entry entry = {event, caller, session->facts.tenant, session->facts.id, code, details};
    return gw_audit_write(session->core->gateway->audit, &entry, error);
}

void gw_session_report(gw_session *session, const gw_caller *caller, const char *event,
                       json_t *details)
{
    gw_log(GW_LOG_INFO, event, "session", session->facts.id, "tenant", session->facts.tenant,
           "reason", json_string_value(json_object_get(details, "reason")));
    const char *label =
        strncmp(event, "session.", strlen("session.")) ? event : strchr(event, '.') + 1;
    gw_metrics_count(session->core->gateway->metrics, GW_COUNT_SESSION_EVENTS, label);
    (void)gw_session_audit(session, caller, event, (kp_span){0}, details, NULL); /* It logs. */
}

bool gw_session_set_ttl(gw_session *session, const gw_caller *caller, double ttl_s, gw_error *error)
{
    if (!gw_session_check(session, error))
        return false;
    int64_t before = session->facts.expires_unix_us;
    bool was_own = session->own_times.ttl;
    session->own_times.ttl = true;
    session->facts.expires_unix_us = ttl_s > 0 ? gw_unix_us() + (int64_t)(ttl_s * GW_SECOND_US) : 0;
    if (!gw_session_store(session, error)) {
        session->facts.expires_unix_us = before;
        session->own_times.ttl = was_own;
        return false;
    }
    gw_session_report(session, caller, "session.ttl", json_pack("{sf}", "ttl", ttl_s));
    return true;
}

bool gw_session_set_idle_timeout(gw_session *session, double timeout_s, gw_error *error)
{
    if (!gw_session_check(session, error))
        return false;
    session->facts.idle_timeout_s = timeout_s;
    session->own_times.idle_timeout = true;
    return gw_session_store(session, error);
}

json_t *gw_session_note(const gw_session *session, const char *name)
{
    return json_object_get(session->notes, name);
}

bool gw_session_set_note(gw_session *session, const char *name, json_t *value, gw_error *error)
{
    json_auto_t *note = value;
    if (!gw_session_check(session, error))
        return false;
    json_auto_t *other = session->notes;
    session->notes = gw_must(json_copy(other));
    if (note)
        json_object_set(session->notes, name, note);
    else
        json_object_del(session->notes, name);
    if (gw_session_store(session, error))
        return true;
    json_t *refused = session->notes;
    session->notes = other;
    other = refused;
    return false;
}
