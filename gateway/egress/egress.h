/* The only way out of a sandbox: an HTTP and CONNECT proxy on its stream. A policy is a JSON array
 * of rules, each "host[:port]" or "*.domain[:port]". The empty policy allows nothing. */
#pragma once

#include <jansson.h>

#include "gateway/base/error.h"
#include "gateway/core/session.h"
#include "sandbox/link.h"

typedef struct gw_egress gw_egress;

/* Fails if a template has a rule that is not well formed. */
gw_egress *gw_egress_new(gw_gateway *gateway, gw_error *error);
/* Every link is gone by now. */
void gw_egress_destroy(gw_egress **egress_p);

/* 400 for a malformed rule in `wanted`, 403 for one that allows more than `most` does. */
bool gw_policy_narrows(const json_t *most, const json_t *wanted, gw_error *error);
/* Adds the variables that point a sandbox's programs at the proxy, under a template's policy. */
void gw_egress_add_env(const json_t *policy, json_t *env);
/* Takes a channel that the session's sandbox opened: binds it or closes it. */
void gw_egress_serve(gw_egress *egress, gw_session *session, sb_channel *channel);
