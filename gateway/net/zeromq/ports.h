/* A kernel's five ZeroMQ sockets, as its clients see them. What comes in is verified, and what goes
 * out is signed. Each socket has a backlog, so a client that is merely slow loses nothing. One that
 * takes nothing for GW_STALL_MS while another waits is passed over, as a kernel would pass it.
 *
 * Jupyter's key signs messages but does not hide them, so only admitted principals are served. One
 * that is not admitted may send a single message on shell or control, and is admitted if that is
 * signed with the key. Its other sockets wait until then. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/base/loop.h"
#include "gateway/base/metrics.h"
#include "gateway/net/zeromq/peers.h"
#include "kernelproto/connection.h"

#define GW_STALL_MS 1000

typedef struct gw_ports gw_ports;

/* They are called from the loop, never from a function of this file. */
typedef struct {
    /* From shell, control or stdin. `route` leads back to its sender. */
    void (*message)(void *context, kp_message *message, kp_span route);
    /* iopub has got its first subscriber, or lost its last. May be NULL. */
    void (*watched)(void *context, bool watched);
} gw_ports_handlers;

typedef struct {
    void *zeromq;                  /* A libzmq context. */
    gw_peer_totals *shared_totals; /* For all the ports of a process that has many. May be NULL. */
    /* Without this, the local users are root and the user of this process, and no others. Set it
     * only for a key made for these ports: whoever had the ports earlier could replay a message. */
    bool admit_local_signers;
    /* If any port of the connection is zero, it gets one from this range, or any if that is 0-0. */
    uint16_t first_port, last_port;
    size_t max_message_bytes;
    gw_metrics *metrics;               /* Counts what is dropped. May be NULL. */
    const gw_ports_handlers *handlers; /* Static. */
    void *context;
} gw_ports_plan;

/* Binds as the connection says, and fills in the ports that it leaves open. */
gw_ports *gw_ports_open(gw_loop *loop, kp_connection *connection, const gw_ports_plan *plan,
                        gw_error *error);
/* For one that was given the key. */
void gw_ports_admit(gw_ports *ports, gw_principal principal);
/* With `flush`, what the sockets take at once is still sent. A handler may call this. */
void gw_ports_close(gw_ports **ports_p, bool flush);

/* Holds the message. A prompt that its client will never answer comes back as end of input. */
void gw_ports_send(gw_ports *ports, kp_message *message, kp_span route);
