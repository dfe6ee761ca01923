/* What is known of each tenant apart from its tokens: its quotas, its rate of requests, and what
 * its deleted sessions used. */
#pragma once

#include "gateway/base/caller.h"
#include "gateway/base/gateway.h"
#include "gateway/config/config.h"

/* The section whose values hold for every tenant that does not set them, but the administrator. */
#define GW_DEFAULT_TENANT "default"

typedef struct gw_tenants gw_tenants;

typedef struct {
    gw_tenant_config quota; /* Its name is the tenant's. */
    int64_t deleted_sessions;
    double deleted_cpu_seconds;
    int64_t rested_us; /* When all requests so far will have been paid for, at its rate. */
} gw_tenant;

gw_tenants *gw_tenants_open(gw_gateway *gateway, gw_error *error);
void gw_tenants_destroy(gw_tenants **tenants_p);

/* Made if need be, and valid from then on. The name is one that the operator gave. */
gw_tenant *gw_tenants_get(gw_tenants *tenants, const char *name);
/* Those that were ever asked for or have used something, or NULL past the last. */
gw_tenant *gw_tenants_at(const gw_tenants *tenants, size_t index);
void gw_tenants_retire(gw_tenants *tenants, const char *name, double cpu_seconds);

/* Sees the tenant's things and no others, even if that is the administrator. */
gw_caller gw_tenant_caller(const char *name);
/* Counts one request, or fails with 429. */
bool gw_tenant_take_request(gw_tenant *tenant, int64_t now_us, gw_error *error);
