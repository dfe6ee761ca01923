/* The only way out of a sandbox: an HTTP and CONNECT proxy on its stream, under the policies that
 * policy.h describes. */
#pragma once

#include <jansson.h>

#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "gateway/net/egress/policy.h"
#include "sandbox/link.h"

/* An honest sandbox stays below the first by itself, and has further connections wait. */
#define GW_MAX_EGRESS_PER_SESSION 128
#define GW_MAX_EGRESS_PER_TENANT 1024
#define GW_MAX_EGRESS 2048

typedef struct gw_egress gw_egress;

/* Fails if a template has a rule that is not well formed. */
gw_egress *gw_egress_new(gw_gateway *gateway, gw_error *error);
/* Every link is gone by now. */
void gw_egress_destroy(gw_egress **egress_p);

/* Adds the variables that point a sandbox's programs at the proxy, under a template's policy.
 * Those that `env` has already stay. */
void gw_egress_add_env(const json_t *policy, json_t *env);

/* The session whose sandbox asks. */
typedef struct {
    const char *id, *tenant, *template_name;
    json_t *allow;
} gw_egress_user;

/* Takes a channel that the sandbox opened: binds it or closes it. */
void gw_egress_serve(gw_egress *egress, const gw_egress_user *user, sb_channel *channel);
