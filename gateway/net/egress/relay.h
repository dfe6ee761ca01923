/* Carries one proxy connection between a sandbox's channel and a server. Its owner decides where it
 * may go. Each direction holds at most a window of the stream and a chunk. */
#pragma once

#include "gateway/base/loop.h"
#include "gateway/net/egress/heads.h"
#include "sandbox/link.h"

#define GW_RELAY_SETUP_MS 30000 /* For the request's head, and again until it is connected. */
#define GW_RELAY_IDLE_MS 900000
#define GW_RELAY_MAX_ADDRESSES 16

typedef struct gw_egress_relay gw_egress_relay;

typedef struct {
    /* Answer with gw_egress_relay_connect or gw_egress_relay_refuse, now or later. */
    void (*requested)(void *context, const gw_proxy_request *request);
    /* Called from the loop. Destroy the relay here. */
    void (*ended)(void *context);
} gw_egress_relay_handlers;

/* Takes the channel. `handlers` must be static. */
gw_egress_relay *gw_egress_relay_new(gw_loop *loop, sb_channel *channel,
                                     const gw_egress_relay_handlers *handlers, void *context);
void gw_egress_relay_destroy(gw_egress_relay **relay_p);

/* These do nothing if the sandbox has given up, or the time is over. */
/* Tries the addresses in turn. There is at least one. */
void gw_egress_relay_connect(gw_egress_relay *relay, const gw_address *addresses, size_t count);
void gw_egress_relay_refuse(gw_egress_relay *relay, const gw_error *why);
