#include "gateway/http/upgrade.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "gateway/http/internal.h"

static void hand_over(void *context, struct MHD_Connection *handle, void *request_context,
                      const char *early, size_t early_size, MHD_socket fd,
                      struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)handle, (void)request_context;
    gw_request *request = context;
    gw_connection *connection = request->connection;
    connection->socket = (gw_socket){connection, upgrade, fd};
    connection->unread = true;
    /* The library has just turned this off. Without it the connection is only slower. */
    (void)setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    gw_socket *socket = &connection->socket;
    gw_upgraded *done = request->upgrade.done;
    request->upgrade.done = NULL;
    if (!done) {
        /* The door was told that the client has gone. */
        gw_socket_close(&socket);
        return;
    }
    gw_exchange_release(request);
    done(request->upgrade.context, socket, (kp_span){early, early_size});
}

void gw_answer_upgrade(gw_request *request, const char *protocol, gw_upgraded *upgraded,
                       void *context)
{
    request->upgrade.done = upgraded;
    request->upgrade.context = context;
    gw_request_add_header(request, "Upgrade", protocol);
    gw_respond(request, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
               MHD_create_response_for_upgrade(hand_over, request));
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
    /* It fails only for a second call. */
    (void)MHD_upgrade_action(socket->handle, MHD_UPGRADE_ACTION_CLOSE);
    /* Under TLS the library first sends what is left, to a client that may never read. */
    gw_connection_set_deadline(socket->connection);
    gw_http_wake(socket->connection->http);
    *socket_p = NULL;
}
