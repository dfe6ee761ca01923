#include "gateway/access/tenants.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "gateway/base/memory.h"
#include "gateway/store/records.h"

#define RECORD_KIND "usage"
#define RECORD_VERSION 1
#define DEFAULT_BURST_S 10

struct gw_tenants {
    gw_gateway *gateway;
    gw_tenant **items;
    size_t count;
};

static void inherit(gw_tenant_config *quota, const gw_config *config, const char *section)
{
    for (size_t i = 0; i < config->tenant_count; i++) {
        const gw_tenant_config *from = &config->tenants[i];
        if (strcmp(from->name, section) != 0)
            continue;
#define INHERIT(field) (quota->field = quota->field > 0 ? quota->field : from->field)
        INHERIT(max_sessions);
        INHERIT(total_memory_mb);
        INHERIT(total_disk_mb);
        INHERIT(requests_per_second);
        INHERIT(request_burst);
        INHERIT(ceilings.memory_mb);
        INHERIT(ceilings.cpus);
        INHERIT(ceilings.processes);
        INHERIT(ceilings.disk_mb);
#undef INHERIT
    }
}

gw_tenant *gw_tenants_get(gw_tenants *tenants, const char *name)
{
    for (size_t i = 0; i < tenants->count; i++)
        if (!strcmp(tenants->items[i]->quota.name, name))
            return tenants->items[i];
    gw_tenant *tenant = gw_alloc(sizeof *tenant);
    gw_tenant_config *quota = &tenant->quota;
    snprintf(quota->name, sizeof quota->name, "%s", name);
    inherit(quota, tenants->gateway->config, name);
    if (strcmp(name, GW_ADMIN_TENANT) != 0)
        inherit(quota, tenants->gateway->config, GW_DEFAULT_TENANT);
    if (quota->requests_per_second > 0 && !quota->request_burst)
        quota->request_burst = MAX(1, (int64_t)(quota->requests_per_second * DEFAULT_BURST_S));
    tenants->items = gw_must(reallocarray(tenants->items, tenants->count + 1, sizeof tenant));
    return tenants->items[tenants->count++] = tenant;
}

gw_tenant *gw_tenants_at(const gw_tenants *tenants, size_t index)
{
    return index < tenants->count ? tenants->items[index] : NULL;
}

gw_tenants *gw_tenants_open(gw_gateway *gateway, gw_error *error)
{
    json_auto_t *stored = gw_records_load(gateway->records, RECORD_KIND, error);
    if (!stored)
        return NULL;
    gw_tenants *tenants = gw_alloc(sizeof *tenants);
    tenants->gateway = gateway;
    const char *name;
    json_t *record;
    json_object_foreach (stored, name, record) {
        gw_tenant *tenant = gw_tenants_get(tenants, name);
        tenant->deleted_sessions = json_integer_value(json_object_get(record, "sessions"));
        tenant->deleted_cpu_seconds = json_number_value(json_object_get(record, "cpu_seconds"));
    }
    return tenants;
}

void gw_tenants_destroy(gw_tenants **tenants_p)
{
    gw_tenants *tenants = *tenants_p;
    if (!tenants)
        return;
    for (size_t i = 0; i < tenants->count; i++)
        free(tenants->items[i]);
    free((void *)tenants->items);
    free(tenants);
    *tenants_p = NULL;
}

void gw_tenants_retire(gw_tenants *tenants, const char *name, double cpu_seconds)
{
    gw_tenant *tenant = gw_tenants_get(tenants, name);
    tenant->deleted_sessions++;
    tenant->deleted_cpu_seconds += cpu_seconds;
    json_auto_t *record =
        json_pack("{sisIsf}", "v", RECORD_VERSION, "sessions", (json_int_t)tenant->deleted_sessions,
                  "cpu_seconds", tenant->deleted_cpu_seconds);
    gw_error error;
    /* These are totals, so the next write that succeeds makes up for this one. */
    if (!gw_records_put(tenants->gateway->records, RECORD_KIND, name, record, &error))
        gw_log(GW_LOG_WARNING, "usage.not_stored", "tenant", name, "cause", error.message);
}

gw_caller gw_tenant_caller(const char *name)
{
    gw_caller caller = {.door = "gateway"};
    snprintf(caller.tenant, sizeof caller.tenant, "%s", name);
    return caller;
}

/* The generic cell rate algorithm. A refused request costs nothing. */
bool gw_tenant_take_request(gw_tenant *tenant, int64_t now_us, gw_error *error)
{
    const gw_tenant_config *quota = &tenant->quota;
    if (quota->requests_per_second <= 0)
        return true;
    int64_t cost_us = (int64_t)(1e6 / quota->requests_per_second);
    int64_t rested_us = MAX(tenant->rested_us, now_us) + cost_us;
    int64_t wait_us = rested_us - now_us - cost_us * quota->request_burst;
    if (wait_us <= 0) {
        tenant->rested_us = rested_us;
        return true;
    }
    unsigned wait_s = (unsigned)((wait_us + 999999) / 1000000);
    gw_fail(error, 429, "rate_limited",
            "The tenant %s may send %g requests a second, and %lld at once. Try again in %u s.",
            quota->name, quota->requests_per_second, (long long)quota->request_burst, wait_s);
    error->retry_after_s = wait_s;
    return false;
}
