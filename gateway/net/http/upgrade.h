/* Hands a request's connection over to another protocol. */
#pragma once

#include "gateway/net/http/request.h"

typedef struct gw_socket gw_socket;

/* `socket` is NULL if the client went first. `early` is what it sent after its request, and is
 * borrowed; under TLS those bytes are lost. The request is no more, so copy the caller beforehand,
 * and start a gw_grant. */
typedef void gw_upgraded(void *context, gw_socket *socket, kp_span early);

/* Answers 101 with `Upgrade: protocol`, `Connection` and the headers that were added. `upgraded` is
 * called exactly once, from the loop, and before the door's `stop`. */
void gw_answer_upgrade(gw_request *request, const char *protocol, gw_upgraded *upgraded,
                       void *context);

/* Non-blocking, and plain bytes also under TLS. Never close it yourself. */
int gw_socket_fd(const gw_socket *socket);
/* Stop the descriptor's watch first. */
void gw_socket_close(gw_socket **socket_p);
