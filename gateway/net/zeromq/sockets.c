#include "gateway/net/zeromq/sockets.h"

#include <errno.h>
#include <stdio.h>
#include <zmq.h>

/* At each end of a client's queue. libzmq counts messages, however large, so the queues are short
 * and backlogs count the bytes. */
#define QUEUED_MESSAGES 4

typedef struct {
    char text[32];
} endpoint;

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

static endpoint endpoint_of(const void *bound)
{
    endpoint name;
    snprintf(name.text, sizeof name.text, "inproc://%p", bound);
    return name;
}

static bool set_nonblocking(void *socket)
{
    return socket && gw_zeromq_set(socket, ZMQ_LINGER, 0) &&
           gw_zeromq_set(socket, ZMQ_RCVTIMEO, 0) && gw_zeromq_set(socket, ZMQ_SNDTIMEO, 0);
}

static void *discard(void *socket)
{
    int cause = errno;
    if (socket)
        zmq_close(socket);
    errno = cause;
    return NULL;
}

static bool set_routing(void *socket, kp_channel channel)
{
    if (channel == KP_IOPUB)
        return gw_zeromq_set(socket, ZMQ_XPUB_NODROP, 1) &&
               gw_zeromq_set(socket, ZMQ_XPUB_VERBOSER, 1);
    /* A client that connects again keeps its identity, and takes over from its old connection. */
    return gw_zeromq_set(socket, ZMQ_ROUTER_HANDOVER, 1) &&
           gw_zeromq_set(socket, ZMQ_ROUTER_MANDATORY, 1);
}

void *gw_zeromq_bind(void *zeromq, kp_channel channel)
{
    void *socket = zmq_socket(zeromq, channel == KP_IOPUB ? ZMQ_XPUB : ZMQ_ROUTER);
    bool bound = set_nonblocking(socket) && gw_zeromq_set(socket, ZMQ_SNDHWM, QUEUED_MESSAGES) &&
                 set_routing(socket, channel) && zmq_bind(socket, endpoint_of(socket).text) == 0;
    return bound ? socket : discard(socket);
}

void *gw_zeromq_connect(void *zeromq, kp_channel channel, void *bound, kp_span identity)
{
    void *socket = zmq_socket(zeromq, channel == KP_IOPUB ? ZMQ_XSUB : ZMQ_DEALER);
    /* A limit on sending would lose subscriptions. Each is received as soon as it is sent. */
    bool connected = set_nonblocking(socket) && gw_zeromq_set(socket, ZMQ_SNDHWM, 0) &&
                     gw_zeromq_set(socket, ZMQ_RCVHWM, QUEUED_MESSAGES) &&
                     zmq_setsockopt(socket, ZMQ_ROUTING_ID, identity.data, identity.size) == 0 &&
                     zmq_connect(socket, endpoint_of(bound).text) == 0;
    return connected ? socket : discard(socket);
}
