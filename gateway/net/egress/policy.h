/* Decides where a sandbox may connect. A policy is a JSON array of rules: a host, "*.domain", "*",
 * an address or a network such as "10.0.0.0/8", each with an optional ":port". The empty policy
 * allows nothing. Nothing here touches the network. */
#pragma once

#include <jansson.h>

#include "gateway/base/error.h"
#include "gateway/net/egress/address.h"

#define GW_MAX_RULES 1024

/* 400 for a malformed rule. */
bool gw_policy_check(const json_t *policy, gw_error *error);
/* 400 for a malformed rule in `wanted`, 403 for one that allows more than `most` does. */
bool gw_policy_narrows(const json_t *most, const json_t *wanted, gw_error *error);
/* Whether a rule other than "*" covers the host, on any port. */
bool gw_policy_names(const json_t *policy, const char *host);

typedef struct {
    const json_t *template_policy; /* The operator's, as it is now. */
    const json_t *session_policy;
    gw_host host;
    uint16_t port;
} gw_attempt;

/* Asked before a name is resolved, since a DNS query carries data out too. */
bool gw_policy_allows_host(const gw_attempt *attempt);
/* Whether the attempt may go to this address of its host. `is_own` says that it is this machine's.
 * That, or any that is not public, needs an address rule of the operator's, or "localhost". */
bool gw_policy_allows_address(const gw_attempt *attempt, const gw_address *address, bool is_own);
