#include "gateway/session/quota.h"

#include "gateway/access/access.h"
#include "gateway/base/metrics.h"
#include "gateway/session/snapshot.h"

#define MB ((int64_t)1 << 20)

static const gw_tenant_config *quota_of(gw_gateway *gateway, const char *tenant)
{
    return &gw_tenants_get(gw_access_tenants(gateway->access), tenant)->quota;
}

static int64_t lower(int64_t value, int64_t ceiling)
{
    return ceiling > 0 && ceiling < value ? ceiling : value;
}

/* No one session can have more than the tenant's total. */
static sb_limits clamped(const gw_tenant_config *quota, const sb_limits *limits)
{
    const sb_limits *most = &quota->ceilings;
    return (sb_limits){
        .memory_mb = lower(lower(limits->memory_mb, most->memory_mb), quota->total_memory_mb),
        .cpus = most->cpus > 0 && most->cpus < limits->cpus ? most->cpus : limits->cpus,
        .processes = lower(limits->processes, most->processes),
        .disk_mb = lower(lower(limits->disk_mb, most->disk_mb), quota->total_disk_mb)};
}

void gw_quota_clamp(gw_gateway *gateway, const char *tenant, sb_limits *limits)
{
    *limits = clamped(quota_of(gateway, tenant), limits);
}

gw_holdings gw_quota_holdings(gw_gateway *gateway, const char *tenant)
{
    gw_caller owner = gw_tenant_caller(tenant);
    gw_holdings held = {0};
    for (gw_session *session = NULL; (session = gw_session_next(gateway, &owner, session));) {
        const sb_limits *limits = &gw_session_facts_of(session)->limits;
        gw_state state = gw_session_state(session);
        held.sessions++;
        held.memory_mb += state == GW_HIBERNATED || state == GW_DEAD ? 0 : limits->memory_mb;
        held.disk_mb += limits->disk_mb;
    }
    json_auto_t *snapshots = gw_snapshot_list(gateway, &owner);
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        held.snapshot_bytes +=
            json_integer_value(json_object_get(json_array_get(snapshots, i), "size_bytes"));
    held.disk_mb += (held.snapshot_bytes + MB - 1) / MB;
    return held;
}

static bool admit(gw_gateway *gateway, const gw_tenant_config *quota, gw_holdings more,
                  gw_error *error)
{
    if (!quota->max_sessions && !quota->total_memory_mb && !quota->total_disk_mb)
        return true;
    gw_holdings held = gw_quota_holdings(gateway, quota->name);
    const struct {
        const char *name;
        long long most, held, more;
        const char *mend;
    } checks[] = {
        {"max_sessions", quota->max_sessions, held.sessions, more.sessions, "Delete a session"},
        {"total_memory_mb", quota->total_memory_mb, held.memory_mb, more.memory_mb,
         "Hibernate or delete a session, or ask for a smaller limits.memory_mb"},
        {"total_disk_mb", quota->total_disk_mb, held.disk_mb, more.disk_mb,
         "Delete a session or a snapshot, or ask for a smaller limits.disk_mb"},
    };
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
        if (!checks[i].most || !checks[i].more || checks[i].held + checks[i].more <= checks[i].most)
            continue;
        gw_metrics_count(gateway->metrics, GW_COUNT_QUOTA_REFUSALS, checks[i].name);
        return gw_fail(error, 429, "quota_exceeded",
                       "The tenant %s has the quota %s = %lld. It holds %lld, and this needs %lld "
                       "more. %s.",
                       quota->name, checks[i].name, checks[i].most, checks[i].held, checks[i].more,
                       checks[i].mend);
    }
    return true;
}

bool gw_quota_admit_sessions(gw_gateway *gateway, const char *tenant, const sb_limits *limits,
                             unsigned count, gw_error *error)
{
    const gw_tenant_config *quota = quota_of(gateway, tenant);
    sb_limits most = clamped(quota, limits);
    const struct {
        const char *name;
        double wanted, most;
    } checks[] = {{"memory_mb", (double)limits->memory_mb, (double)most.memory_mb},
                  {"cpus", limits->cpus, most.cpus},
                  {"processes", (double)limits->processes, (double)most.processes},
                  {"disk_mb", (double)limits->disk_mb, (double)most.disk_mb}};
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
        if (checks[i].wanted <= checks[i].most)
            continue;
        gw_metrics_count(gateway->metrics, GW_COUNT_QUOTA_REFUSALS, "ceiling");
        return gw_fail(error, 403, "limit_too_high",
                       "limits.%s is %.10g, and the tenant %s may ask for at most %.10g.",
                       checks[i].name, checks[i].wanted, tenant, checks[i].most);
    }
    gw_holdings more = {.sessions = count,
                        .memory_mb = limits->memory_mb * count,
                        .disk_mb = limits->disk_mb * count};
    return admit(gateway, quota, more, error);
}

bool gw_quota_admit_wake(gw_gateway *gateway, const char *tenant, const sb_limits *limits,
                         gw_error *error)
{
    gw_holdings more = {.memory_mb = limits->memory_mb};
    return admit(gateway, quota_of(gateway, tenant), more, error);
}

bool gw_quota_admit_snapshot(gw_gateway *gateway, const char *tenant, int64_t bytes,
                             gw_error *error)
{
    gw_holdings more = {.disk_mb = bytes / MB + 1};
    return admit(gateway, quota_of(gateway, tenant), more, error);
}

void gw_quota_retire(gw_gateway *gateway, const char *tenant, double cpu_seconds)
{
    gw_tenants_retire(gw_access_tenants(gateway->access), tenant, cpu_seconds);
}
