/* What each tenant may hold. The core asks before it takes more. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "sandbox/limits.h"

/* Lowers a template's limits to the tenant's ceilings. */
void gw_quota_clamp(gw_gateway *gateway, const char *tenant, sb_limits *limits);
/* For `count` more sessions with these limits: 403 above a ceiling, 429 above a quota. */
bool gw_quota_admit_sessions(gw_gateway *gateway, const char *tenant, const sb_limits *limits,
                             unsigned count, gw_error *error);
/* For a hibernated or dead session that is about to hold memory again. */
bool gw_quota_admit_wake(gw_gateway *gateway, const char *tenant, const sb_limits *limits,
                         gw_error *error);
/* For a snapshot of about this size. */
bool gw_quota_admit_snapshot(gw_gateway *gateway, const char *tenant, int64_t bytes,
                             gw_error *error);

/* Adds a deleted session to its tenant's usage. */
void gw_quota_retire(gw_gateway *gateway, const char *tenant, double cpu_seconds);

/* What counts against a tenant's quotas. A session counts with its limits, whatever it uses. */
typedef struct {
    int64_t sessions, memory_mb, disk_mb;
    int64_t snapshot_bytes; /* Part of disk_mb. */
} gw_holdings;

gw_holdings gw_quota_holdings(gw_gateway *gateway, const char *tenant);
