/* What this gateway offers. */
#pragma once

#include <jansson.h>

#include "gateway/base/caller.h"
#include "gateway/base/gateway.h"

/* A new object, as GET /v1/info shows it: version, runtime, runtime_version, rootless, limits and
 * abilities (each an object of booleans), warnings, default_limits, sessions and max_sessions. */
json_t *gw_info_describe(gw_gateway *gateway);

/* A new array, as GET /v1/templates shows it, of those open to the caller, the default first. Each
 * has name, display_name, language, image, kernel, kernelspec (its kernel.json), resources (names
 * of its logo files), limits, network, mounts, pool {size, ready}, ready, and error (null, or why
 * it cannot start). */
json_t *gw_templates_describe(gw_gateway *gateway, const gw_caller *caller);
/* Opens one of a template's `resources`. A descriptor, or negative errno. */
int gw_template_open_resource(gw_gateway *gateway, const char *template_name, const char *file);
