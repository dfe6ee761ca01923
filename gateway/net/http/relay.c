/* Carries an upgraded TLS connection to and from a plain socket. libmicrohttpd can do this too, but
 * its 0.9.75 moves four bytes at a time. So the connection stays suspended for the rest of its
 * life, and its TLS session is used here. */
#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"

/* The most that a record holds, so GnuTLS never keeps back what epoll could not report. */
#define RECORD_BYTES 16384
#define ROUNDS_PER_TURN 32

typedef struct {
    char bytes[RECORD_BYTES];
    size_t start, end;
} parcel;

struct gw_relay {
    gw_connection *connection;
    gnutls_session_t session;
    int fd; /* Its peer is the door's. */
    gw_watch client_watch, door_watch;
    parcel to_door, to_client;
    bool door_ended, client_ended;
};

static bool is_empty(const parcel *load)
{
    return load->start == load->end;
}

/* Each of these two tells whether anything moved. */
static bool carry_to_door(gw_relay *relay)
{
    parcel *load = &relay->to_door;
    if (is_empty(load)) {
        ssize_t size = gnutls_record_recv(relay->session, load->bytes, sizeof load->bytes);
        if (size <= 0) {
            relay->client_ended |= size == 0 || gnutls_error_is_fatal((int)size);
            return false;
        }
        load->start = 0;
        load->end = (size_t)size;
    }
    ssize_t sent =
        send(relay->fd, load->bytes + load->start, load->end - load->start, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN)
        return false;
    /* What a door that has closed no longer takes is read all the same, or the client would get a
     * reset before the door's last words. */
    load->start = sent < 0 ? load->end : load->start + (size_t)sent;
    return true;
}

static bool carry_to_client(gw_relay *relay)
{
    parcel *load = &relay->to_client;
    if (relay->door_ended)
        return false;
    if (is_empty(load)) {
        ssize_t size = recv(relay->fd, load->bytes, sizeof load->bytes, 0);
        if (size <= 0) {
            relay->door_ended = size == 0 || errno != EAGAIN;
            if (relay->door_ended) {
                /* If either fails, the deadline ends the connection. */
                (void)gnutls_bye(relay->session, GNUTLS_SHUT_WR);
                (void)shutdown(relay->connection->fd, SHUT_WR);
            }
            return false;
        }
        load->start = 0;
        load->end = (size_t)size;
    }
    ssize_t sent =
        gnutls_record_send(relay->session, load->bytes + load->start, load->end - load->start);
    if (sent < 0)
        relay->client_ended |= gnutls_error_is_fatal((int)sent) != 0;
    else
        load->start += (size_t)sent;
    return sent > 0;
}

static void door_ready(void *relay, uint32_t events)
{
    (void)events;
    gw_relay_pump(relay);
}

static void client_ready(void *context, uint32_t events)
{
    gw_relay *relay = context;
    relay->client_ended |= (events & (EPOLLERR | EPOLLHUP)) != 0;
    gw_relay_pump(relay);
}

static bool watch(gw_relay *relay)
{
    bool holds_input = !is_empty(&relay->to_door), holds_output = !is_empty(&relay->to_client);
    gw_watch_change(&relay->client_watch,
                    (holds_input ? 0 : EPOLLIN) | (holds_output ? EPOLLOUT : 0));
    uint32_t events =
        (holds_input ? EPOLLOUT : 0) | (holds_output || relay->door_ended ? 0 : EPOLLIN);
    /* A hang-up is reported even with no events asked for, and would keep the loop spinning. */
    if (!events)
        gw_watch_stop(&relay->door_watch);
    else if (!relay->door_watch.loop)
        return gw_watch_start(&relay->door_watch, relay->client_watch.loop, relay->fd, events,
                              door_ready, relay) == 0;
    gw_watch_change(&relay->door_watch, events);
    return true;
}

void gw_relay_pump(gw_relay *relay)
{
    for (int i = 0; i < ROUNDS_PER_TURN && carry_to_door(relay); i++)
        continue;
    for (int i = 0; i < ROUNDS_PER_TURN && !relay->client_ended && carry_to_client(relay); i++)
        continue;
    if (relay->client_ended || !watch(relay))
        gw_connection_cut(relay->connection);
}

int gw_relay_start(gw_connection *connection, kp_span first)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return -1;
    gw_relay *relay = gw_alloc(sizeof *relay);
    relay->connection = connection;
    relay->session = MHD_get_connection_info(connection->handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)
                         ->tls_session;
    relay->fd = pair[0];
    if (send(pair[1], first.data, first.size, MSG_NOSIGNAL) != (ssize_t)first.size ||
        gw_watch_start(&relay->client_watch, connection->http->gateway->loop, connection->fd,
                       EPOLLIN, client_ready, relay) < 0 ||
        !watch(relay)) {
        gw_relay_destroy(&relay);
        close(pair[1]);
        return -1;
    }
    gw_connection_suspend(connection);
    connection->relay = relay;
    return pair[1];
}

void gw_relay_destroy(gw_relay **relay_p)
{
    gw_relay *relay = *relay_p;
    if (!relay)
        return;
    gw_watch_stop(&relay->client_watch);
    gw_watch_stop(&relay->door_watch);
    close(relay->fd);
    free(relay);
    *relay_p = NULL;
}
