#include "gateway/zeromq/sockets.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

/* libzmq's queues count messages, however large. They are short, and backlogs count the bytes. */
#define QUEUED_MESSAGES 16
/* Of a heartbeat or a subscription, which anyone may send. A handshake must fit too. */
#define MAX_UNSIGNED_BYTES 8192

bool gw_zeromq_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

int gw_zeromq_get(void *socket, int option)
{
    int value = 0;
    size_t size = sizeof value;
    return zmq_getsockopt(socket, option, &value, &size) == 0 ? value : 0;
}

static bool configure(void *socket, kp_channel channel, const kp_connection *connection,
                      const gw_ports_plan *plan)
{
    bool is_signed = channel != KP_IOPUB && channel != KP_HEARTBEAT;
    int64_t max_frame_bytes = is_signed ? (int64_t)plan->max_message_bytes : MAX_UNSIGNED_BYTES;
    if (zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_frame_bytes, sizeof max_frame_bytes) < 0 ||
        !gw_zeromq_set(socket, ZMQ_LINGER, 0) || !gw_zeromq_set(socket, ZMQ_RCVTIMEO, 0) ||
        !gw_zeromq_set(socket, ZMQ_SNDTIMEO, 0) || !gw_zeromq_set(socket, ZMQ_TCP_KEEPALIVE, 1) ||
        !gw_zeromq_set(socket, ZMQ_SNDHWM, QUEUED_MESSAGES) ||
        !gw_zeromq_set(socket, ZMQ_RCVHWM, QUEUED_MESSAGES) ||
        !gw_zeromq_set(socket, ZMQ_IPV6, strchr(connection->ip, ':') != NULL))
        return false;
    if (channel == KP_IOPUB)
        return gw_zeromq_set(socket, ZMQ_XPUB_NODROP, 1) &&
               gw_zeromq_set(socket, ZMQ_XPUB_VERBOSER, 1);
    /* A client that connects again keeps its identity, and takes over from its old connection. */
    return gw_zeromq_set(socket, ZMQ_ROUTER_HANDOVER, 1) &&
           gw_zeromq_set(socket, ZMQ_ROUTER_MANDATORY, is_signed);
}

static bool bind_port(void *socket, kp_connection *connection, kp_channel channel, unsigned port)
{
    char endpoint[KP_ENDPOINT_SIZE];
    connection->ports[channel] = (uint16_t)port;
    kp_connection_endpoint(connection, channel, endpoint);
    if (zmq_bind(socket, endpoint) < 0)
        return false;
    size_t size = sizeof endpoint;
    if (port)
        return true;
    if (zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, endpoint, &size) < 0)
        return false;
    connection->ports[channel] = (uint16_t)strtoul(strrchr(endpoint, ':') + 1, NULL, 10);
    return true;
}

static bool bind_socket(void *socket, kp_connection *connection, kp_channel channel,
                        const gw_ports_plan *plan, gw_error *error)
{
    unsigned given = connection->ports[channel];
    unsigned first = given ? given : plan->first_port, last = given ? given : plan->last_port;
    unsigned count = last - first + 1, start = count > 1 ? randombytes_uniform(count) : 0;
    for (unsigned i = 0; i < count; i++) {
        if (bind_port(socket, connection, channel, first + (start + i) % count))
            return true;
        if (errno != EADDRINUSE)
            break;
    }
    if (errno == EADDRINUSE && !given && first)
        return gw_fail(error, 503, "no_free_port",
                       "No port from %u to %u is free. Delete a connection, or widen zeromq_ports.",
                       first, last);
    return gw_fail(error, 503, "cannot_bind", "Cannot bind the %s socket to %s, port %u: %s.",
                   kp_channel_name(channel), connection->ip, connection->ports[channel],
                   zmq_strerror(errno));
}

void *gw_zeromq_bind(kp_connection *connection, kp_channel channel, const gw_ports_plan *plan,
                     gw_error *error)
{
    void *socket = zmq_socket(plan->zeromq, channel == KP_IOPUB ? ZMQ_XPUB : ZMQ_ROUTER);
    if (!socket || !configure(socket, channel, connection, plan))
        gw_fail(error, 503, "cannot_bind", "Cannot make a ZeroMQ socket: %s.", zmq_strerror(errno));
    else if (bind_socket(socket, connection, channel, plan, error))
        return socket;
    if (socket)
        zmq_close(socket);
    return NULL;
}
