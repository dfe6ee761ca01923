/* The sockets that clients have open to one kernel's ports. This decides who is served, and reads
 * their ZMTP within limits. libzmq can do neither: it knows no local users, and bounds neither
 * connections, nor the frames of a message, nor subscriptions. A peer that passes a limit is
 * disconnected. */
#pragma once

#include <sys/queue.h>

#include "gateway/base/loop.h"
#include "gateway/net/zeromq/principal.h"
#include "kernelproto/message.h"
#include "kernelproto/zmtp.h"

/* Admitted peers: of one kernel's ports, and of all that share their totals. */
#define GW_MAX_PEERS (64 * KP_CHANNELS)
#define GW_MAX_TOTAL_PEERS 8192

typedef struct gw_peers gw_peers;

/* It starts zeroed. A candidate is a peer that is not admitted yet. */
typedef struct {
    size_t admitted, candidate_count;
    LIST_HEAD(, gw_peer) candidates; /* The newest is first. */
} gw_peer_totals;

typedef struct {
    /* `request` and `changed` come only between `begin_turn` and `end_turn`. */
    void (*begin_turn)(void *context);
    /* From shell, control or stdin. True if it is signed with the key. */
    bool (*request)(void *context, kp_channel channel, kp_span sender, const kp_zmtp_message *raw);
    /* The channel's libzmq socket has a new peer or subscription, and must be read now. */
    void (*changed)(void *context, kp_channel channel);
    /* A peer was refused or disconnected. `reason` is static. */
    void (*dropped)(void *context, const char *reason);
    /* This alone may destroy the peers, and then returns false. */
    bool (*end_turn)(void *context);
} gw_peers_handlers;

/* See gw_ports_plan. */
typedef struct {
    gw_loop *loop;
    void *zeromq;
    gw_peer_totals *shared_totals;
    bool admit_local_signers;
    size_t max_message_bytes;
    const gw_peers_handlers *handlers;
    void *context;
} gw_peers_plan;

gw_peers *gw_peers_new(const gw_peers_plan *plan);
void gw_peers_destroy(gw_peers **peers_p);
void gw_peers_admit(gw_peers *peers, gw_principal principal);
/* Takes an accepted socket. `bound` is the channel's libzmq socket, or NULL for the heartbeat. */
void gw_peers_add(gw_peers *peers, int fd, kp_channel channel, void *bound);
/* Writes what the sockets take at once, and tells whether that was anything. */
bool gw_peers_flush(gw_peers *peers);
