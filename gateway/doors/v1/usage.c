/* What sessions and tenants use: as JSON at /v1/usage, and for Prometheus at /metrics. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "gateway/access/access.h"
#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/doors/common/door.h"
#include "gateway/session/info.h"
#include "gateway/session/quota.h"
#include "sandbox/smallfile.h"

#define MB 1048576.0
#define STATES (GW_DEAD + 1)

typedef struct {
    gw_usage usage;
    int64_t by_state[STATES];
} totals;

/* After a restart, a tenant with no token left is known only by its sessions. */
static gw_tenants *find_tenants(gw_gateway *gateway)
{
    gw_tenants *tenants = gw_access_tenants(gateway->access);
    for (gw_session *session = NULL; (session = gw_session_next(gateway, GW_SELF, session));)
        gw_tenants_get(tenants, gw_session_facts_of(session)->tenant);
    return tenants;
}

static json_t *describe_usage(gw_usage usage)
{
    return json_pack("{sfsfsf}", "cpu_seconds", round(usage.cpu_seconds * 1000) / 1000, "memory_mb",
                     round((double)usage.memory_bytes / MB * 10) / 10, "disk_mb",
                     round((double)usage.disk_bytes / MB * 10) / 10);
}

/* Each session is described in `sessions`, unless that is NULL. */
static totals add_up(gw_gateway *gateway, const gw_tenant *tenant, json_t *sessions)
{
    gw_caller owner = gw_tenant_caller(tenant->quota.name);
    totals sum = {.usage.cpu_seconds = tenant->deleted_cpu_seconds};
    for (gw_session *session = NULL; (session = gw_session_next(gateway, &owner, session));) {
        gw_usage usage = gw_session_usage(session);
        sum.usage.cpu_seconds += usage.cpu_seconds;
        sum.usage.memory_bytes += usage.memory_bytes;
        sum.usage.disk_bytes += usage.disk_bytes;
        sum.by_state[gw_session_state(session)]++;
        if (sessions)
            json_array_append_new(
                sessions, json_pack("{ssssssso}", "id", gw_session_facts_of(session)->id, "tenant",
                                    owner.tenant, "state", gw_state_name(gw_session_state(session)),
                                    "usage", describe_usage(usage)));
    }
    return sum;
}

static json_t *describe_quota(const gw_tenant_config *quota)
{
    const struct {
        const char *name;
        double value;
    } members[] = {{"max_sessions", (double)quota->max_sessions},
                   {"total_memory_mb", (double)quota->total_memory_mb},
                   {"total_disk_mb", (double)quota->total_disk_mb},
                   {"requests_per_second", quota->requests_per_second},
                   {"request_burst", (double)quota->request_burst},
                   {"max_memory_mb", (double)quota->ceilings.memory_mb},
                   {"max_cpus", quota->ceilings.cpus},
                   {"max_processes", (double)quota->ceilings.processes},
                   {"max_disk_mb", (double)quota->ceilings.disk_mb}};
    json_t *shown = json_object();
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
        double value = members[i].value;
        if (value > 0)
            json_object_set_new(shown, members[i].name,
                                value == floor(value) ? json_integer((json_int_t)value)
                                                      : json_real(value));
    }
    return shown;
}

static json_t *describe_tenant(gw_gateway *gateway, const gw_tenant *tenant, json_t *sessions)
{
    gw_holdings held = gw_quota_holdings(gateway, tenant->quota.name);
    gw_usage usage = add_up(gateway, tenant, sessions).usage;
    usage.disk_bytes += held.snapshot_bytes;
    return json_pack("{ss sI sI so s{sIsI} so}", "tenant", tenant->quota.name, "sessions",
                     (json_int_t)held.sessions, "deleted_sessions",
                     (json_int_t)tenant->deleted_sessions, "usage", describe_usage(usage),
                     "reserved", "memory_mb", (json_int_t)held.memory_mb, "disk_mb",
                     (json_int_t)held.disk_mb, "quota", describe_quota(&tenant->quota));
}

static void show_usage(gw_request *request)
{
    gw_error error;
    if (!gw_request_query_check(request, (const char *const[]){"tenant", NULL}, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    gw_gateway *gateway = gw_request_gateway(request);
    const gw_caller *caller = gw_request_caller(request);
    const char *wanted = gw_request_query(request, "tenant");
    json_t *tenants = gw_must(json_array()), *sessions = gw_must(json_array());
    const gw_tenants *known = find_tenants(gateway);
    const gw_tenant *tenant;
    for (size_t i = 0; (tenant = gw_tenants_at(known, i)); i++)
        if ((caller->admin || !strcmp(tenant->quota.name, caller->tenant)) &&
            (!wanted || !strcmp(tenant->quota.name, wanted)))
            json_array_append_new(tenants, describe_tenant(gateway, tenant, sessions));
    gw_answer_value(request, 200, json_pack("{soso}", "tenants", tenants, "sessions", sessions));
}

/* Names of tenants and templates have no character that a label would need escaped. */
static void write_tenants(gw_gateway *gateway, kp_buffer *out)
{
    kp_buffer_auto cpu = {0}, memory = {0}, disk = {0};
    gw_metrics_write_family(out, "sessions", "gauge", "Sessions, by tenant and state.");
    gw_metrics_write_family(&cpu, "cpu_seconds_total", "counter",
                            "CPU time of a tenant's sessions, deleted ones included.");
    gw_metrics_write_family(&memory, "memory_bytes", "gauge", "Memory of a tenant's sessions.");
    gw_metrics_write_family(&disk, "disk_bytes", "gauge", "Disk of a tenant's sessions.");
    const gw_tenants *known = find_tenants(gateway);
    const gw_tenant *tenant;
    for (size_t i = 0; (tenant = gw_tenants_at(known, i)); i++) {
        const char *name = tenant->quota.name;
        totals sum = add_up(gateway, tenant, NULL);
        for (gw_state state = 0; state < STATES; state++)
            kp_buffer_format(out, "cellgate_sessions{tenant=\"%s\",state=\"%s\"} %lld\n", name,
                             gw_state_name(state), (long long)sum.by_state[state]);
        kp_buffer_format(&cpu, "cellgate_cpu_seconds_total{tenant=\"%s\"} %.3f\n", name,
                         sum.usage.cpu_seconds);
        kp_buffer_format(&memory, "cellgate_memory_bytes{tenant=\"%s\"} %lld\n", name,
                         (long long)sum.usage.memory_bytes);
        kp_buffer_format(&disk, "cellgate_disk_bytes{tenant=\"%s\"} %lld\n", name,
                         (long long)sum.usage.disk_bytes);
    }
    kp_buffer_add(out, kp_buffer_span(&cpu));
    kp_buffer_add(out, kp_buffer_span(&memory));
    kp_buffer_add(out, kp_buffer_span(&disk));
}

static void write_pools(gw_gateway *gateway, kp_buffer *out)
{
    json_auto_t *templates = gw_templates_describe(gateway, GW_SELF);
    gw_metrics_write_family(out, "pool_ready", "gauge", "Sandboxes that wait in a pool.");
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *one = json_array_get(templates, i);
        kp_buffer_format(
            out, "cellgate_pool_ready{template=\"%s\"} %lld\n", sb_json_text(one, "name"),
            json_integer_value(json_object_get(json_object_get(one, "pool"), "ready")));
    }
}

static void show_metrics(gw_request *request)
{
    gw_gateway *gateway = gw_request_gateway(request);
    kp_buffer_auto out = {0};
    gw_metrics_write_family(&out, "build_info", "gauge", "The version, as a label.");
    kp_buffer_add_text(&out, "cellgate_build_info{version=\"" CELLGATE_VERSION "\"} 1\n");
    gw_metrics_write_family(&out, "start_time_seconds", "gauge", "When it started, in Unix time.");
    kp_buffer_format(&out, "cellgate_start_time_seconds %.3f\n",
                     (double)gateway->started_unix_us / 1e6);
    write_tenants(gateway, &out);
    write_pools(gateway, &out);
    gw_metrics_write(gateway->metrics, &out);
    gw_answer_bytes(request, 200, "text/plain; version=0.0.4; charset=utf-8", &out);
}

const gw_route gw_v1_usage_routes[] = {
    {"GET", "/v1/usage", show_usage, 0, NULL},
    {"GET", "/metrics", show_metrics, GW_ROUTE_ADMIN, NULL},
    {0},
};
