/* The listening socket. The library does not accept by itself, because it stops for good when it
 * runs out of descriptors with no connection open. */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

#define ACCEPTS_PER_TURN 16
/* Kept for when all others are taken, so that a client can still come and delete a session. */
#define SPARE_DESCRIPTORS 8
#define RETRY_MS 100
#define EVICT_AFTER_MS 1000

struct gw_acceptor {
    gw_http *http;
    int fd;
    gw_watch watch;
    gw_timer retry;
    int spares[SPARE_DESCRIPTORS];
    size_t spare_count;
    bool starved;
};

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

/* Accepted sockets inherit these. The probes find a peer that vanished within two minutes. */
static bool set_options(int fd)
{
    static const struct {
        int level, name, value;
    } options[] = {
        {SOL_SOCKET, SO_REUSEADDR, 1},    {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},    {IPPROTO_TCP, TCP_KEEPIDLE, 60},
        {IPPROTO_TCP, TCP_KEEPINTVL, 10}, {IPPROTO_TCP, TCP_KEEPCNT, 6},
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int)) < 0)
            return false;
    return true;
}

static int listen_at(const struct addrinfo *at)
{
    int fd = socket(at->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (set_options(fd) && bind(fd, at->ai_addr, at->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int failure = -errno;
    close(fd);
    return failure;
}

int gw_http_listen(const gw_config *config, gw_error *error)
{
    kp_span name = gw_host_name(config->listen);
    const char *port = strrchr(name.data + name.size, ':');
    gw_text_auto *host = gw_must(strndup(name.data, name.size));
    const struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int failure = port ? getaddrinfo(*host ? host : NULL, port + 1, &hints, &found) : EAI_SERVICE;
    if (failure) {
        gw_fail(error, 500, "cannot_listen", "Cannot listen on %s: %s. Give --listen HOST:PORT.",
                config->listen, gai_strerror(failure));
        return -1;
    }
    int fd = -EADDRNOTAVAIL;
    /* A port that is taken is an error, and no reason to try the name's other addresses. */
    for (const struct addrinfo *at = found; at && (fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT);
         at = at->ai_next)
        fd = listen_at(at);
    freeaddrinfo(found);
    if (fd >= 0)
        return fd;
    gw_fail(error, 500, "cannot_listen", "Cannot listen on %s: %s. Choose another with --listen.",
            config->listen, strerror(-fd));
    return -1;
}

static void restock(gw_acceptor *acceptor)
{
    for (int fd; acceptor->spare_count < SPARE_DESCRIPTORS &&
                 (fd = fcntl(acceptor->fd, F_DUPFD_CLOEXEC, 0)) >= 0;)
        acceptor->spares[acceptor->spare_count++] = fd;
}

static void retry(void *context)
{
    gw_acceptor *acceptor = context;
    restock(acceptor);
    if (acceptor->spare_count == SPARE_DESCRIPTORS)
        acceptor->starved = false;
    gw_watch_change(&acceptor->watch, EPOLLIN);
}

void gw_acceptor_restock(gw_acceptor *acceptor)
{
    if (acceptor && acceptor->spare_count < SPARE_DESCRIPTORS)
        gw_timer_start(&acceptor->retry, 0);
}

static void make_room(gw_acceptor *acceptor, int cause)
{
    if (!acceptor->starved)
        gw_log(GW_LOG_WARNING, "http.cannot_accept", "cause", strerror(cause));
    acceptor->starved = true;
    if (cause == EMFILE && acceptor->spare_count) {
        close(acceptor->spares[--acceptor->spare_count]);
        return;
    }
    /* Clients wait in the backlog, whose readiness would keep the loop spinning. */
    gw_watch_change(&acceptor->watch, 0);
    gw_timer_start(&acceptor->retry, RETRY_MS);
    gw_connections_evict(acceptor->http, EVICT_AFTER_MS);
}

void gw_http_adopt(gw_http *http, int fd, const struct sockaddr *peer, socklen_t size)
{
    (void)MHD_add_connection(http->daemon, fd, peer, size); /* A failure closes the socket. */
    gw_http_wake(http);
}

static void accept_clients(void *context, uint32_t events)
{
    (void)events;
    gw_acceptor *acceptor = context;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        address peer;
        socklen_t size = sizeof peer;
        int fd = accept4(acceptor->fd, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* These errors also come when nobody waits, which only the first round rules out. */
            if (i == 0 &&
                (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM))
                make_room(acceptor, errno);
            return;
        }
        gw_http_adopt(acceptor->http, fd, &peer.any, size);
    }
}

static bool describe(gw_http *http, int listener)
{
    address own = {0};
    socklen_t size = sizeof own;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(listener, &own.any, &size) < 0 ||
        getnameinfo(&own.any, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return false;
    bool v6 = own.any.sa_family == AF_INET6;
    http->loopback = v6 ? IN6_IS_ADDR_LOOPBACK(&own.v6.sin6_addr)
                        : ntohl(own.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (v6 ? IN6_IS_ADDR_UNSPECIFIED(&own.v6.sin6_addr) : own.v4.sin_addr.s_addr == INADDR_ANY)
        snprintf(host, sizeof host, "%s", v6 ? "::1" : "127.0.0.1");
    const gw_config *config = http->gateway->config;
    kp_buffer url = {0};
    kp_buffer_format(&url, "%s://%s%s%s:%s%s", config->tls_cert ? "https" : "http", v6 ? "[" : "",
                     host, v6 ? "]" : "", port, config->base_path);
    http->url = gw_must(url.data);
    return true;
}

gw_acceptor *gw_acceptor_start(gw_http *http, int listener, gw_error *error)
{
    gw_acceptor *acceptor = gw_alloc(sizeof *acceptor);
    acceptor->http = http;
    acceptor->fd = listener;
    gw_timer_init(&acceptor->retry, http->gateway->loop, retry, acceptor);
    restock(acceptor);
    if (!describe(http, listener) || gw_watch_start(&acceptor->watch, http->gateway->loop, listener,
                                                    EPOLLIN, accept_clients, acceptor) < 0) {
        gw_fail(error, 500, "cannot_listen", "Cannot use the listening socket: %s.",
                strerror(errno));
        gw_acceptor_destroy(&acceptor);
    }
    return acceptor;
}

void gw_acceptor_destroy(gw_acceptor **acceptor_p)
{
    gw_acceptor *acceptor = *acceptor_p;
    if (!acceptor)
        return;
    gw_watch_stop(&acceptor->watch);
    gw_timer_stop(&acceptor->retry);
    while (acceptor->spare_count)
        close(acceptor->spares[--acceptor->spare_count]);
    close(acceptor->fd);
    free(acceptor);
    *acceptor_p = NULL;
}
