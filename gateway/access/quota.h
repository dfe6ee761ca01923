/* What each tenant may hold. The core asks before it takes more. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/gateway.h"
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
