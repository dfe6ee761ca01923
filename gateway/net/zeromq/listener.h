/* The listening socket of one channel, at the TCP or ipc endpoint that ZeroMQ clients expect. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/base/loop.h"
#include "kernelproto/connection.h"

typedef struct gw_listener gw_listener;

typedef struct {
    gw_loop *loop;
    /* If the channel's port is zero, it gets one from this range, or any if that is 0-0. */
    uint16_t first_port, last_port;
    void (*accepted)(void *context, int fd); /* Takes the socket, which does not block. */
    void *context;
} gw_listener_plan;

/* Fills in the port. NULL with an error. */
gw_listener *gw_listener_open(kp_connection *connection, kp_channel channel,
                              const gw_listener_plan *plan, gw_error *error);
void gw_listener_destroy(gw_listener **listener_p);
