#include "gateway/net/zeromq/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/net/zeromq/principal.h"

#define ACCEPTS_PER_TURN 16
#define RETRY_MS 100

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
} socket_address;

struct gw_listener {
    gw_listener_plan plan;
    int fd;
    socket_address address;
    gw_watch watch;
    gw_timer retry;
};

/* These three give zero or negative errno. */
static int listen_at(gw_listener *self, size_t size)
{
    int family = self->address.any.sa_family, on = 1;
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    /* Accepted sockets inherit these. */
    bool set = family == AF_UNIX || (!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
                                     !setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) &&
                                     !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    if (!set || bind(fd, &self->address.any, (socklen_t)size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &self->address.any, &(socklen_t){sizeof self->address}) < 0) {
        int failure = -errno;
        close(fd);
        return failure;
    }
    self->fd = fd;
    return 0;
}

/* As in libzmq, "@" starts an abstract name, and a socket file left at the path is replaced. */
static int listen_ipc(gw_listener *self, const kp_connection *connection, kp_channel channel)
{
    char endpoint[KP_ENDPOINT_SIZE];
    kp_connection_endpoint(connection, channel, endpoint);
    const char *path = endpoint + strlen("ipc://");
    struct sockaddr_un *address = &self->address.local;
    if (strlen(path) >= sizeof address->sun_path)
        return -ENAMETOOLONG;
    address->sun_family = AF_UNIX;
    snprintf(address->sun_path, sizeof address->sun_path, "%s", path);
    if (*path == '@')
        *address->sun_path = '\0';
    else
        unlink(path);
    return listen_at(self, offsetof(struct sockaddr_un, sun_path) + strlen(path));
}

static int listen_tcp(gw_listener *self, const char *ip, uint16_t *port)
{
    ip += *ip == '[';
    gw_text_auto *host = gw_must(strndup(ip, strcspn(ip, "]")));
    char service[8];
    snprintf(service, sizeof service, "%u", *port);
    const struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV,
                                   .ai_family = strchr(host, ':') ? AF_INET6 : AF_INET,
                                   .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    if (getaddrinfo(strcmp(host, "*") ? host : NULL, service, &hints, &found))
        return -EADDRNOTAVAIL;
    memcpy(&self->address, found->ai_addr, found->ai_addrlen);
    int result = listen_at(self, found->ai_addrlen);
    freeaddrinfo(found);
    *port =
        ntohs(hints.ai_family == AF_INET ? self->address.v4.sin_port : self->address.v6.sin6_port);
    return result;
}

static bool bind_channel(gw_listener *self, kp_connection *connection, kp_channel channel,
                         gw_error *error)
{
    uint16_t *port = &connection->ports[channel];
    unsigned given = *port;
    unsigned first = given ? given : self->plan.first_port;
    unsigned last = given ? given : self->plan.last_port;
    unsigned count = last - first + 1, start = count > 1 ? randombytes_uniform(count) : 0;
    bool is_ipc = !strcmp(connection->transport, "ipc");
    int result = -EADDRINUSE;
    for (unsigned i = 0; i < count && result == -EADDRINUSE; i++) {
        *port = (uint16_t)(first + (start + i) % count);
        result =
            is_ipc ? listen_ipc(self, connection, channel) : listen_tcp(self, connection->ip, port);
    }
    if (result == -EADDRINUSE && !given && first)
        return gw_fail(error, 503, "no_free_port",
                       "No port from %u to %u is free. Delete a connection, or widen zeromq_ports.",
                       first, last);
    if (result < 0)
        return gw_fail(error, 503, "cannot_bind", "Cannot bind the %s socket to %s, port %u: %s.",
                       kp_channel_name(channel), connection->ip, *port, strerror(-result));
    return is_ipc || gw_principal_lookup_works(self->fd) ||
           gw_fail(error, 503, "cannot_bind",
                   "Linux does not say which user a TCP connection is from, so ZeroMQ ports cannot "
                   "be kept private. Load the module tcp_diag and allow netlink sockets, or start "
                   "`cellgate kernel` with Jupyter's ipc transport.");
}

static void accept_clients(void *context, uint32_t events)
{
    (void)events;
    gw_listener *self = context;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(self->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            self->plan.accepted(self->plan.context, fd);
            continue;
        }
        /* Without descriptors, clients wait in the backlog, which would keep the loop spinning. */
        if (errno != EAGAIN && errno != ECONNABORTED) {
            gw_watch_change(&self->watch, 0);
            gw_timer_start(&self->retry, RETRY_MS);
        }
        return;
    }
}

static void retry(void *context)
{
    gw_watch_change(&((gw_listener *)context)->watch, EPOLLIN);
}

static bool start(gw_listener *self, gw_error *error)
{
    int result =
        gw_watch_start(&self->watch, self->plan.loop, self->fd, EPOLLIN, accept_clients, self);
    return result == 0 ||
           gw_fail(error, 503, "cannot_bind", "Cannot watch a socket: %s.", strerror(-result));
}

gw_listener *gw_listener_open(kp_connection *connection, kp_channel channel,
                              const gw_listener_plan *plan, gw_error *error)
{
    gw_listener *self = gw_alloc(sizeof *self);
    self->plan = *plan;
    self->fd = -1;
    gw_timer_init(&self->retry, plan->loop, retry, self);
    if (!bind_channel(self, connection, channel, error) || !start(self, error))
        gw_listener_destroy(&self);
    return self;
}

void gw_listener_destroy(gw_listener **listener_p)
{
    gw_listener *self = *listener_p;
    if (!self)
        return;
    gw_watch_stop(&self->watch);
    gw_timer_stop(&self->retry);
    if (self->fd >= 0 && self->address.any.sa_family == AF_UNIX && *self->address.local.sun_path)
        unlink(self->address.local.sun_path);
    if (self->fd >= 0)
        close(self->fd);
    free(self);
    *listener_p = NULL;
}
