/* Finds a host's addresses on workers, with the system's resolver. Few lookups run at once, fewer
 * for one tenant and fewer still for one owner, so that a slow name server holds up nobody else. */
#pragma once

#include "gateway/base/loop.h"
#include "gateway/net/egress/address.h"

#define GW_MAX_ADDRESSES 16

typedef struct gw_resolver gw_resolver;
typedef struct gw_lookup gw_lookup;

typedef struct {
    const char *failure; /* Static. Set if there is no address. */
    size_t count;
    gw_address addresses[GW_MAX_ADDRESSES];
    bool is_own[GW_MAX_ADDRESSES]; /* One of this machine's interfaces has it. */
} gw_resolution;

gw_resolver *gw_resolver_new(gw_loop *loop);
/* Every lookup has ended or is cancelled. Waits for those that still run. */
void gw_resolver_destroy(gw_resolver **resolver_p);

/* `owner` is only compared. `done` is called later, and the lookup is freed when it returns. */
gw_lookup *gw_lookup_start(gw_resolver *resolver, const char *tenant, const void *owner,
                           const gw_host *host,
                           void (*done)(void *context, const gw_resolution *found), void *context);
void gw_lookup_cancel(gw_lookup **lookup_p);
