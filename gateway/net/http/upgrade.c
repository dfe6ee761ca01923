#include "gateway/net/http/upgrade.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

static void hand_over(gw_request *request, struct MHD_UpgradeResponseHandle *handle, int fd,
                      kp_span early)
{
    gw_connection *connection = request->connection;
    gw_socket *socket = gw_alloc(sizeof *socket);
    *socket = (gw_socket){connection, handle, fd};
    connection->socket = socket;
    connection->upgraded = connection->unread = true;
    gw_upgraded *done = request->upgrade.done;
    request->upgrade.done = NULL;
    if (!done) {
        /* The door was told that the client has gone. */
        gw_socket_close(&socket);
        return;
    }
    gw_exchange_release(request);
    done(request->upgrade.context, socket, early);
}

static void take_plain(void *context, struct MHD_Connection *connection, void *request_context,
                       const char *early, size_t early_size, MHD_socket fd,
                       struct MHD_UpgradeResponseHandle *handle)
{
    (void)connection, (void)request_context;
    /* The library has just turned this off. Without it the connection is only slower. */
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    hand_over(context, handle, fd, (kp_span){early, early_size});
}

bool gw_upgrade_take_tls(gw_request *request)
{
    kp_buffer_auto head = {0};
    kp_buffer_add_text(&head, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n");
    const char *name, *value;
    for (size_t cursor = 0; gw_pairs_next(&request->answer_headers, &cursor, &name, &value);)
        kp_buffer_format(&head, "%s: %s\r\n", name, value);
    kp_buffer_add_text(&head, "\r\n");
    int fd = head.status == KP_OK ? gw_relay_start(request->connection, kp_buffer_span(&head)) : -1;
    if (fd >= 0)
        hand_over(request, NULL, fd, KP_SPAN(""));
    return fd >= 0;
}

void gw_answer_upgrade(gw_request *request, const char *protocol, gw_upgraded *upgraded,
                       void *context)
{
    request->upgrade.done = upgraded;
    request->upgrade.context = context;
    gw_request_add_header(request, "Upgrade", protocol);
    gw_respond(request, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
               MHD_create_response_for_upgrade(take_plain, request));
    if (request->gone)
        gw_exchange_lose(request);
}

int gw_socket_fd(const gw_socket *socket)
{
    return socket->fd;
}

void gw_socket_close(gw_socket **socket_p)
{
    gw_socket *socket = *socket_p;
    if (!socket)
        return;
    *socket_p = NULL;
    gw_connection *connection = socket->connection;
    if (socket->handle)
        (void)MHD_upgrade_action(socket->handle, MHD_UPGRADE_ACTION_CLOSE); /* It is the first. */
    else
        close(socket->fd);
    free(socket);
    if (!connection)
        return;
    connection->socket = NULL;
    gw_connection_set_deadline(connection);
    gw_http_wake(connection->http);
    /* At once, for a gateway that is stopping gives the relay no other turn. */
    if (connection->relay)
        gw_relay_pump(connection->relay);
}
