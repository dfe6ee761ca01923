/* New sessions. */
#include "gateway/access/templates.h"
#include "gateway/net/egress/policy.h"
#include "gateway/session/internal.h"
#include "gateway/session/quota.h"
#include "sandbox/smallfile.h"

#define MAX_RULE_BYTES 300
#define SNAPSHOT_NAME_SIZE 129
#define FULL_RETRY_S 5

typedef struct {
    kp_span template, snapshot, env, limits, network, idle_timeout, ttl, metadata;
} request_fields;

bool gw_sessions_admit(gw_core *core, const gw_session_plan *plan, size_t count, gw_error *error)
{
    int64_t most = core->gateway->config->max_sessions;
    if (core->stopping)
        return gw_fail_stopping(error);
    if (!gw_quota_admit_sessions(core->gateway, plan->tenant, &plan->limits, (unsigned)count,
                                 error) ||
        !gw_room_admit(core, 0, error))
        return false;
    if ((int64_t)(core->session_count + count) <= most)
        return true;
    gw_fail(error, 429, "too_many_sessions",
            "The gateway holds at most %lld sessions. Delete one, or raise max_sessions.",
            (long long)most);
    error->retry_after_s = FULL_RETRY_S;
    return false;
}

gw_session *gw_session_make(gw_core *core, const gw_session_plan *plan)
{
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    gw_session *session = gw_session_new(core, id);
    gw_session_facts *facts = &session->facts;
    session->creating = true;
    session->transient = core->gateway->config->ephemeral;
    snprintf(facts->tenant, GW_NAME_SIZE, "%s", plan->tenant);
    snprintf(facts->template_name, GW_NAME_SIZE, "%s", plan->template_name);
    facts->limits = plan->limits;
    facts->env = json_incref(plan->env);
    facts->allow = json_incref(plan->allow);
    kp_buffer metadata = {0};
    kp_json_write_line(&metadata, plan->metadata.size ? plan->metadata : KP_SPAN("{}"));
    facts->metadata = gw_must(metadata.data);
    facts->idle_timeout_s = plan->idle_timeout_s;
    facts->expires_unix_us = plan->expires_unix_us;
    session->own_times = plan->own_times;
    facts->created_unix_us = facts->last_activity_unix_us = gw_unix_us();
    return session;
}

static void begun(void *op, const gw_error *error)
{
    gw_op *self = op;
    gw_session *session = self->session;
    session->creating = false;
    gw_session_touch(session);
    if (error && !session->facts.deleted) {
        gw_log(GW_LOG_WARNING, "session.failed", "session", session->facts.id, "code", error->code);
        gw_session_end(session, GW_SELF, "it could not start", NULL, NULL);
    }
    gw_op_finish(op, error);
}

/* A snapshot runs its user's code as soon as it is restored, so the record comes first. */
static void begin(gw_op *op)
{
    gw_session *session = op->session;
    const gw_session_facts *facts = &session->facts;
    json_t *details = json_pack("{ss so sO}", "template", facts->template_name, "limits",
                                sb_limits_to_json(&facts->limits), "allow", facts->allow);
    if (op->snapshot && op->snapshot->stored)
        json_object_set_new(details, "snapshot", json_string(op->snapshot->id));
    if (op->snapshot)
        json_object_set(details, "parent", json_object_get(op->snapshot->record, "session"));
    gw_error error;
    if (!gw_session_audit(session, &op->caller, "session.create", (kp_span){0}, details, &error)) {
        begun(op, &error);
        return;
    }
    gw_log(GW_LOG_INFO, "session.create", "session", facts->id, "tenant", facts->tenant);
    gw_metrics_count(session->core->gateway->metrics, GW_COUNT_SESSION_EVENTS, "create");
    if (op->snapshot)
        gw_bring_up_copy(op, begun);
    else
        gw_bring_up_fresh(op, begun);
}

void gw_session_begin(gw_session *session, const gw_caller *caller, gw_snapshot *snapshot,
                      gw_done *done, void *context)
{
    static const gw_op_kind kind = {.name = "create", .run = begin};
    gw_op_add(session, &kind, caller, true, done, context)->snapshot = gw_snapshot_hold(snapshot);
}

static bool refuse_unenforced(const char *name, const sb_error *lack, gw_error *error)
{
    return gw_fail(error, 400, "limit_not_enforced",
                   "This gateway cannot enforce limits.%s: %s. Or leave that limit out.", name,
                   lack->text);
}

static bool read_limits(const sb_host *host, kp_span object, sb_limits *limits, gw_error *error)
{
    kp_span memory, cpus, processes, disk;
    const gw_field fields[] = {{"memory_mb", KP_JSON_NUMBER, &memory, false},
                               {"cpus", KP_JSON_NUMBER, &cpus, false},
                               {"processes", KP_JSON_NUMBER, &processes, false},
                               {"disk_mb", KP_JSON_NUMBER, &disk, false},
                               {0}};
    if (!gw_fields_read(object, "\"limits\"", fields, error) ||
        !gw_field_integer(memory, "limits.memory_mb", SB_MIN_MEMORY_MB, SB_MAX_MEMORY_MB,
                          &limits->memory_mb, error) ||
        !gw_field_number(cpus, "limits.cpus", SB_MIN_CPUS, SB_MAX_CPUS, &limits->cpus, error) ||
        !gw_field_integer(processes, "limits.processes", SB_MIN_PROCESSES, SB_MAX_PROCESSES,
                          &limits->processes, error) ||
        !gw_field_integer(disk, "limits.disk_mb", SB_MIN_DISK_MB, SB_MAX_DISK_MB, &limits->disk_mb,
                          error))
        return false;
    if (host->runtime->sets_limits)
        return true;
    if ((memory.size || cpus.size) && !host->cgroups.version)
        return refuse_unenforced(memory.size ? "memory_mb" : "cpus", &host->no_cgroups, error);
    return !disk.size || host->mke2fs[0] || refuse_unenforced("disk_mb", &host->no_volumes, error);
}

static bool read_network(gw_core *core, kp_span object, gw_session_plan *plan, gw_error *error)
{
    kp_span allow, item;
    const gw_field fields[] = {{"allow", KP_JSON_ARRAY, &allow, false}, {0}};
    if (!gw_fields_read(object, "\"network\"", fields, error))
        return false;
    if (!object.size)
        return true;
    json_array_clear(plan->allow);
    for (size_t cursor = 0; kp_json_next(allow, &cursor, NULL, &item);) {
        char rule[MAX_RULE_BYTES];
        if (json_array_size(plan->allow) == GW_MAX_RULES ||
            !kp_json_read_name(item, rule, sizeof rule))
            return gw_fail(error, 400, "invalid_request",
                           "\"network.allow\" takes up to %d strings, such as \"example.org:443\".",
                           GW_MAX_RULES);
        json_array_append_new(plan->allow, json_string(rule));
    }
    gw_error ignored; /* A template that is no longer configured allows nothing. */
    const gw_template *template = gw_template_find(core, plan->template_name, &ignored);
    return gw_policy_narrows(template ? template->config->allow : NULL, plan->allow, error);
}

/* The operator's times are the defaults. */
static bool read_times(const gw_config *config, const request_fields *in, gw_session_plan *plan,
                       gw_error *error)
{
    double ttl_s = config->ttl_s;
    plan->idle_timeout_s = config->idle_timeout_s;
    if (!gw_field_number(in->idle_timeout, "idle_timeout", 0, GW_MAX_SECONDS, &plan->idle_timeout_s,
                         error) ||
        !gw_field_number(in->ttl, "ttl", 0, GW_MAX_SECONDS, &ttl_s, error))
        return false;
    plan->own_times = (gw_own_times){in->idle_timeout.size > 0, in->ttl.size > 0};
    plan->expires_unix_us = ttl_s > 0 ? gw_unix_us() + (int64_t)(ttl_s * GW_SECOND_US) : 0;
    return true;
}

static bool read_source(gw_core *core, const gw_caller *caller, const request_fields *in,
                        gw_session_plan *plan, gw_snapshot **snapshot, gw_error *error)
{
    char name[GW_NAME_SIZE] = GW_DEFAULT_TEMPLATE, id[SNAPSHOT_NAME_SIZE];
    if (!gw_field_text(in->template, "template", name, sizeof name, error) ||
        !gw_field_text(in->snapshot, "snapshot", id, sizeof id, error))
        return false;
    if (!in->snapshot.size) {
        const gw_template *template = gw_template_find(core, name, error);
        if (!template || !gw_template_is_open_to(template->config, caller))
            return gw_fail_no_template(error, name);
        plan->template_name = template->config->name;
        plan->limits = template->config->limits;
        json_array_extend(plan->allow, template->config->allow);
        return true;
    }
    if (!(*snapshot = gw_snapshot_find(core, caller, id, error)))
        return false;
    const json_t *record = (*snapshot)->record;
    plan->template_name = sb_json_text(record, "template");
    (void)sb_limits_from_json(json_object_get(record, "limits"), &plan->limits); /* Checked. */
    json_object_update(plan->env, json_object_get(record, "env"));
    json_auto_t *allow =
        gw_policy_within(core, plan->template_name, json_object_get(record, "allow"));
    json_array_extend(plan->allow, allow);
    return !in->template.size || !strcmp(name, plan->template_name) ||
           gw_fail(error, 400, "invalid_request",
                   "The snapshot is of the template %s. Leave \"template\" out.",
                   plan->template_name);
}

static bool fits_snapshot(const gw_snapshot *snapshot, const request_fields *in,
                          const gw_session_plan *plan, gw_error *error)
{
    const json_t *limits = json_object_get(snapshot->record, "limits");
    json_int_t most = json_integer_value(json_object_get(limits, "processes"));
    if (plan->limits.processes > most)
        return gw_fail(error, 400, "invalid_request",
                       "A snapshot's limits.processes cannot be raised. This one has %lld.", most);
    return !kp_json_next(in->env, &(size_t){0}, NULL, &(kp_span){0}) ||
           json_is_true(json_object_get(json_object_get(snapshot->record, "imprint"), "agent")) ||
           gw_fail(error, 400, "invalid_request",
                   "Only a Python kernel can be given \"env\" after it has started.");
}

static bool read_request(gw_core *core, const gw_caller *caller, kp_span request,
                         gw_session_plan *plan, gw_snapshot **snapshot, gw_error *error)
{
    request_fields in;
    const gw_field fields[] = {{"template", KP_JSON_STRING, &in.template, false},
                               {"snapshot", KP_JSON_STRING, &in.snapshot, false},
                               {"env", KP_JSON_OBJECT, &in.env, false},
                               {"limits", KP_JSON_OBJECT, &in.limits, false},
                               {"network", KP_JSON_OBJECT, &in.network, false},
                               {"idle_timeout", KP_JSON_NUMBER, &in.idle_timeout, false},
                               {"ttl", KP_JSON_NUMBER, &in.ttl, false},
                               {"metadata", KP_JSON_OBJECT, &in.metadata, false},
                               {0}};
    if (!gw_fields_read(request, "the request", fields, error) ||
        !read_source(core, caller, &in, plan, snapshot, error))
        return false;
    gw_quota_clamp(core->gateway, plan->tenant, &plan->limits);
    plan->metadata = in.metadata;
    if (in.metadata.size > GW_MAX_METADATA_BYTES)
        return gw_fail(error, 400, "invalid_request", "\"metadata\" may hold at most %zu bytes.",
                       GW_MAX_METADATA_BYTES);
    return gw_field_env(in.env, "env", plan->env, error) &&
           read_limits(core->host, in.limits, &plan->limits, error) &&
           read_network(core, in.network, plan, error) &&
           read_times(core->gateway->config, &in, plan, error) &&
           (!*snapshot || fits_snapshot(*snapshot, &in, plan, error));
}

typedef struct {
    gw_session *session; /* The operation holds it. */
    gw_session_done *done;
    void *context;
} creation;

static void created(void *context, const gw_error *error)
{
    creation self = *(creation *)context;
    free(context);
    self.done(self.context, error ? NULL : self.session, error);
}

void gw_session_create(gw_gateway *gateway, const gw_caller *caller, kp_span request,
                       bool transient, gw_session_done *done, void *context)
{
    json_auto_t *env = json_object();
    json_auto_t *allow = json_array();
    gw_session_plan plan = {.tenant = caller->tenant, .env = env, .allow = allow};
    gw_snapshot *snapshot = NULL;
    gw_error error = {0};
    if (!read_request(gateway->core, caller, request, &plan, &snapshot, &error) ||
        !gw_sessions_admit(gateway->core, &plan, 1, &error)) {
        done(context, NULL, &error);
        return;
    }
    creation *self = gw_alloc(sizeof *self);
    *self = (creation){gw_session_make(gateway->core, &plan), done, context};
    self->session->transient |= transient;
    gw_session_begin(self->session, caller, snapshot, created, self);
}
