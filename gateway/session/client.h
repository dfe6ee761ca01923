/* Frontends: clients that speak the Jupyter protocol themselves. A reply or a prompt goes to the
 * client that asked, and iopub goes to all. A client stays attached through pause, hibernation,
 * restart and rollback. It gets the statuses `restarting`, `starting` and `dead` from the gateway,
 * and an error reply and `idle` for each request that a kernel's end leaves open. While a client is
 * connected, a kernel that dies is replaced at once. */
#pragma once

#include "gateway/session/session.h"

#define GW_MAX_CLIENTS 256
#define GW_MAX_OPEN_REQUESTS 8192
#define GW_MAX_ROUTE_BYTES 4096

typedef struct gw_client gw_client;

typedef struct {
    gw_caller caller;
    char id[KP_UUID_SIZE], name[KP_MAX_NAME_BYTES + 1]; /* Of a kept one. */
    uint64_t traits; /* Likewise. Only its door knows what they mean. */
} gw_client_facts;

typedef void gw_client_visit(void *visitor, kp_message *message, uint64_t number);

/* Handlers may detach their own client, and no other. */
typedef struct {
    /* Hold the message to keep it. `route` came with the request, and is empty on iopub. A stream
     * message has at most 1 MiB of text. */
    void (*message)(void *context, kp_message *message, kp_span route);
    /* The session is deleted, the token is revoked or the gateway stops. The client is freed when
     * this returns. */
    void (*ended)(void *context, const gw_error *why);
    /* For a kept client: visits each message that its peer may lack, oldest first. */
    void (*list)(void *context, gw_client_visit *visit, void *visitor);
} gw_client_handlers;

/* The client starts connected. `handlers` must be static. */
gw_client *gw_client_attach(gw_session *session, const gw_caller *caller,
                            const gw_client_handlers *handlers, void *context, gw_error *error);
/* Prompts that it leaves open get end of input. */
void gw_client_detach(gw_client **client_p);
const gw_client_facts *gw_client_facts_of(const gw_client *client);
/* A client that is away gets messages as before, but is not counted as a connection. */
void gw_client_set_connected(gw_client *client, bool connected);

/* Audits the message, wakes the session if need be, and signs and sends it, on shell, control or
 * stdin. It is held if it must wait. `route` is the door's own, and comes back with the answers.
 * A request that is refused gets an error reply. Handlers may run before this returns. */
void gw_client_send(gw_client *client, kp_message *message, kp_span route);

/* A kept client lasts through a restart of the gateway, with its requests and its messages. It uses
 * no routes. The door keeps the number of the last message that the peer got. */
void gw_client_keep(gw_client *client, const char *name, uint64_t traits);
/* Of the message that it was last given. Numbers rise, and are never zero. */
uint64_t gw_client_message_number(const gw_client *client);
/* Call it before messages are written to the peer, and never from a handler. */
void gw_client_commit(gw_client *client);

/* For a door's start: a client that an earlier gateway kept, or NULL. Adopt it, and take all that
 * it missed. It is not connected. Those that no door adopts are dropped. */
gw_client *gw_client_find_unadopted(gw_session *session);
void gw_client_adopt(gw_client *client, const gw_client_handlers *handlers, void *context,
                     uint64_t delivered);
/* The caller releases the message, which the peer may well have. NULL after the last. */
kp_message *gw_client_take_missed(gw_client *client);
