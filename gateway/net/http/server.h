/* The HTTP listener, as serve.c uses it. */
#pragma once

#include <sys/socket.h>

#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "gateway/config/config.h"
#include "gateway/net/http/door.h"

typedef struct gw_http gw_http;

/* Binds the configured address, which may need root. A descriptor, or -1. */
int gw_http_listen(const gw_config *config, gw_error *error);
/* Takes the listener, and starts the doors, which end with NULL. The core has loaded its sessions
 * by now. */
gw_http *gw_http_start(gw_gateway *gateway, const gw_door *const *doors, int listener,
                       gw_error *error);
/* Takes a client's connection that was accepted elsewhere. The socket does not block. */
void gw_http_adopt(gw_http *http, int fd, const struct sockaddr *peer, socklen_t size);
/* As clients reach it, with the real port and no final slash. */
const char *gw_http_url(const gw_http *http);
/* From now on, new requests get 503. The core stops next, which ends what is in flight. */
void gw_http_refuse(gw_http *http);
/* Sends the answers that are ready, closes every connection and stops the doors. The core has
 * stopped, and is destroyed after this. */
void gw_http_destroy(gw_http **http_p);
