/* A client's connection: its caps, its deadlines and its end. */
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"

/* Room beyond `max_connections`, so that a full gateway still answers /healthz and says 503. */
#define SPARE_CONNECTIONS 64
/* A request that is answered sooner is spared the two system calls of a watch. */
#define WATCH_DELAY_MS 50
#define DISCARD_BYTES ((size_t)4 << 20)

static void move_to(gw_connection *connection, gw_connection_set *set)
{
    if (connection->set) {
        TAILQ_REMOVE(&connection->set->members, connection, link);
        connection->set->count--;
    }
    connection->set = set;
    if (set) {
        TAILQ_INSERT_TAIL(&set->members, connection, link);
        set->count++;
        connection->joined_us = gw_clock_us();
    }
}

static void retire(gw_connection *connection)
{
    move_to(connection, NULL);
    gw_timer_stop(&connection->deadline);
    gw_connection_watch_hangup(connection, false);
    gw_relay_destroy(&connection->relay);
    if (connection->socket && !connection->socket->handle) {
        connection->socket->connection = NULL;
        connection->socket = NULL;
    }
}

void gw_connection_cut(gw_connection *connection)
{
    retire(connection);
    if (!connection->handle) {
        close(connection->fd);
        gw_acceptor_restock(connection->http->acceptor);
        free(connection);
        return;
    }
    /* The library sees the hang-up and closes. This fails only if the client was quicker. */
    (void)shutdown(connection->fd, SHUT_RDWR);
    gw_connection_resume(connection);
    if (connection->request)
        gw_exchange_lose(connection->request);
}

static void time_out(void *connection)
{
    gw_connection_cut(connection);
}

void gw_connection_set_deadline(gw_connection *connection)
{
    double timeout_s = connection->http->gateway->config->client_timeout_s;
    if (connection->set)
        gw_timer_start(&connection->deadline, (int64_t)(timeout_s * 1000));
}

static void hang_up(void *connection, uint32_t events)
{
    (void)events;
    gw_connection_cut(connection);
}

/* The library does not look at a suspended connection, and it misses an end of input that comes
 * together with the last bytes. */
static void start_watch(void *context)
{
    gw_connection *connection = context;
    if (gw_watch_start(&connection->watch, connection->http->gateway->loop, connection->fd,
                       EPOLLRDHUP, hang_up, connection) < 0)
        gw_timer_start(&connection->watch_delay, WATCH_DELAY_MS);
}

void gw_connection_watch_hangup(gw_connection *connection, bool wanted)
{
    gw_watch_stop(&connection->watch);
    if (wanted)
        gw_timer_start(&connection->watch_delay, WATCH_DELAY_MS);
    else
        gw_timer_stop(&connection->watch_delay);
}

void gw_connection_suspend(gw_connection *connection)
{
    if (connection->suspended || !connection->set)
        return;
    connection->suspended = true;
    MHD_suspend_connection(connection->handle);
}

void gw_connection_resume(gw_connection *connection)
{
    if (!connection || !connection->suspended)
        return;
    connection->suspended = false;
    MHD_resume_connection(connection->handle);
    gw_http_wake(connection->http);
}

static int64_t count_of_tenant(const gw_http *http, const char *tenant)
{
    int64_t count = 0;
    const gw_connection *connection;
    TAILQ_FOREACH (connection, &http->busy.members, link)
        count += strcmp(connection->tenant, tenant) == 0;
    return count;
}

bool gw_connection_occupy(gw_connection *connection, const gw_caller *caller, gw_error *error)
{
    gw_http *http = connection->http;
    int64_t most = http->gateway->config->max_connections, share = (most + 1) / 2;
    if (http->busy.count >= most) {
        gw_fail(error, 503, "too_many_connections",
                "All %lld connections are in use. Try again soon, or raise max_connections.",
                (long long)most);
    } else if (!caller->admin && http->busy.count >= share &&
               count_of_tenant(http, caller->tenant) >= share) {
        gw_fail(error, 429, "too_many_connections",
                "A tenant may use %lld connections at once. Close one, or wait for an answer.",
                (long long)share);
    } else {
        memcpy(connection->tenant, caller->tenant, sizeof connection->tenant);
        move_to(connection, &http->busy);
        return true;
    }
    error->retry_after_s = 1;
    return false;
}

void gw_connection_vacate(gw_connection *connection)
{
    connection->request = NULL;
    if (!connection->set)
        return;
    gw_connection_watch_hangup(connection, false);
    move_to(connection, &connection->http->idle);
    gw_connection_set_deadline(connection);
}

void gw_connections_evict(gw_http *http, int64_t idle_ms)
{
    gw_connection *oldest = TAILQ_FIRST(&http->idle.members);
    if (oldest && gw_clock_us() - oldest->joined_us >= idle_ms * 1000)
        gw_connection_cut(oldest);
}

void gw_connections_cut_all(gw_http *http)
{
    while (http->busy.count)
        gw_connection_cut(TAILQ_FIRST(&http->busy.members));
    while (http->idle.count)
        gw_connections_evict(http, 0);
}

static gw_connection *open_connection(gw_http *http, struct MHD_Connection *handle)
{
    if (http->idle.count + http->busy.count >=
        http->gateway->config->max_connections + SPARE_CONNECTIONS)
        gw_connections_evict(http, 0);
    gw_connection *connection = gw_alloc(sizeof *connection);
    connection->http = http;
    connection->handle = handle;
    connection->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    const struct sockaddr *peer =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    socklen_t size =
        peer->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    if (getnameinfo(peer, size, connection->peer, sizeof connection->peer, NULL, 0, NI_NUMERICHOST))
        connection->peer[0] = '\0';
    gw_timer_init(&connection->deadline, http->gateway->loop, time_out, connection);
    gw_timer_init(&connection->watch_delay, http->gateway->loop, start_watch, connection);
    move_to(connection, &http->idle);
    gw_connection_set_deadline(connection);
    return connection;
}

static void discard_input(void *context, uint32_t events)
{
    gw_connection *connection = context;
    /* With MSG_TRUNC, TCP copies nothing (tcp(7)). */
    ssize_t size = recvmsg(
        connection->fd,
        &(struct msghdr){.msg_iov = &(struct iovec){.iov_len = DISCARD_BYTES}, .msg_iovlen = 1},
        MSG_TRUNC);
    if (size <= 0 || events & EPOLLERR)
        gw_connection_cut(connection);
}

/* Closing a socket with unread input resets it, and the client may then never see the answer that
 * says why (RFC 9112, 9.6). So a copy of the socket stays, until the client closes or times out. */
static bool linger(gw_connection *connection)
{
    if (!connection->unread || connection->set != &connection->http->idle)
        return false;
    int fd = fcntl(connection->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if (shutdown(fd, SHUT_WR) < 0 ||
        gw_watch_start(&connection->watch, connection->http->gateway->loop, fd, EPOLLIN,
                       discard_input, connection) < 0) {
        close(fd);
        return false;
    }
    connection->handle = NULL;
    connection->fd = fd;
    return true;
}

void gw_connection_notify(void *http, struct MHD_Connection *handle, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    gw_connection *connection = *context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = open_connection(http, handle);
    } else if (!linger(connection)) {
        gw_acceptor_restock(connection->http->acceptor);
        retire(connection);
        free(connection);
    }
}
