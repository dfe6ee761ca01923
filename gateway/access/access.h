/* Tokens: who may come in, and how often. */
#pragma once

#include "gateway/access/tenants.h"
#include "gateway/base/caller.h"
#include "gateway/base/gateway.h"

#define GW_MAX_TOKENS 10000
#define GW_TOKEN_NAME_SIZE 129

typedef struct gw_access gw_access;

/* The working folder is the gateway's part of the state folder. */
gw_access *gw_access_open(gw_gateway *gateway, gw_error *error);
void gw_access_destroy(gw_access **access_p);
/* The configured token, or the generated one. */
const char *gw_access_admin_token(const gw_access *access);

/* Completes a caller whose door and peer are set, and counts one request against its rate. Fails
 * with 401, which is audited, or 429. `token` may be NULL. */
bool gw_access_admit(gw_access *access, const char *token, gw_caller *caller, gw_error *error);
/* The same for a caller that was admitted earlier and stored, or that holds a secret derived from
 * that: its token_id is set too, and the token must still be good. */
bool gw_access_readmit(gw_access *access, gw_caller *caller, gw_error *error);

/* Ties something long-lived to its token. It lives inside its owner and starts zeroed. */
typedef struct gw_grant {
    struct gw_grant *next, **link;
    char token_id[40];
    void (*revoked)(void *context);
    void *context;
} gw_grant;

/* `revoked` is called at most once, with the grant already stopped. */
void gw_grant_start(gw_grant *grant, gw_access *access, const gw_caller *caller,
                    void (*revoked)(void *context), void *context);
void gw_grant_stop(gw_grant *grant);

gw_tenants *gw_access_tenants(const gw_access *access);

/* A token is shown as an object of id, tenant, name and created_at. Changes are audited, and hold
 * at once; they survive the loss of power after gw_records_sync. */

/* A new object that also has the secret, as `token`. Only its digest is kept. `name` is UTF-8. */
json_t *gw_token_create(gw_access *access, const gw_caller *caller, const char *tenant,
                        const char *name, gw_error *error);
/* A new array, oldest first. */
json_t *gw_token_list(const gw_access *access);
/* If the store cannot be written, this fails, but the token is refused until the gateway stops. */
bool gw_token_revoke(gw_access *access, const gw_caller *caller, const char *id, gw_error *error);
