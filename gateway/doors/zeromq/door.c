/* /v1/sessions/{id}/connection: ZeroMQ endpoints that stand in for a session's kernel. Each token
 * has its own, under a key that the kernel never sees. */
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <zmq.h>

#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/net/zeromq/ports.h"
#include "gateway/session/client.h"

#define MAX_CONNECTIONS 1024
#define KEY_BYTES 32

typedef struct connection {
    LIST_ENTRY(connection) link;
    gw_session *session;
    gw_caller caller;
    kp_connection file;
    gw_client *client;
    gw_ports *ports;
} connection;

typedef struct {
    gw_gateway *gateway;
    void *zeromq; /* It starts a thread with its first socket. */
    gw_peer_totals peer_totals;
    LIST_HEAD(, connection) connections;
} door;

static void close_connection(connection *self, bool flush)
{
    LIST_REMOVE(self, link);
    if (self->client)
        gw_client_detach(&self->client);
    gw_ports_close(&self->ports, flush);
    kp_connection_release(&self->file);
    gw_session_release(&self->session);
    free(self);
}

static void on_client_message(void *context, kp_message *message, kp_span route)
{
    gw_client_send(((connection *)context)->client, message, route);
}

static void on_watched(void *context, bool watched)
{
    gw_client_set_connected(((connection *)context)->client, watched);
}

static void on_kernel_message(void *context, kp_message *message, kp_span route)
{
    gw_ports_send(((connection *)context)->ports, message, route);
}

static void on_ended(void *context, const gw_error *why)
{
    connection *self = context;
    self->client = NULL;
    close_connection(self, why->status != 401 && why->status != 403);
}

static void make_file(const gw_config *config, kp_connection *file)
{
    *file = (kp_connection){.transport = "tcp", .scheme = "hmac-sha256"};
    snprintf(file->ip, sizeof file->ip, "%s", config->zeromq_address);
    unsigned char secret[KEY_BYTES];
    char key[2 * KEY_BYTES + 1];
    randombytes_buf(secret, sizeof secret);
    kp_buffer_add_text(&file->key, sodium_bin2hex(key, sizeof key, secret, sizeof secret));
    sodium_memzero(secret, sizeof secret);
    sodium_memzero(key, sizeof key);
    gw_must(file->key.data); /* An empty key would turn signing off. */
}

static bool start_serving(door *owner, connection *self, gw_error *error)
{
    static const gw_ports_handlers port_handlers = {on_client_message, on_watched};
    static const gw_client_handlers client_handlers = {.message = on_kernel_message,
                                                       .ended = on_ended};
    const gw_config *config = owner->gateway->config;
    const gw_ports_plan plan = {.zeromq = owner->zeromq,
                                .shared_totals = &owner->peer_totals,
                                .admit_local_signers = true,
                                .first_port = (uint16_t)config->zeromq_ports.first,
                                .last_port = (uint16_t)config->zeromq_ports.last,
                                .max_message_bytes = (size_t)config->max_message_mb << 20,
                                .metrics = owner->gateway->metrics,
                                .handlers = &port_handlers,
                                .context = self};
    make_file(config, &self->file);
    self->ports = gw_ports_open(owner->gateway->loop, &self->file, &plan, error);
    if (!self->ports || !gw_session_audit(self->session, &self->caller, "connection.open",
                                          (kp_span){0}, NULL, error))
        return false;
    if (config->zeromq_host)
        snprintf(self->file.ip, sizeof self->file.ip, "%s", config->zeromq_host);
    /* Whoever holds the key speaks as the token, and from an address that we do not learn. */
    self->caller.door = "zeromq";
    *self->caller.peer = '\0';
    self->client = gw_client_attach(self->session, &self->caller, &client_handlers, self, error);
    if (self->client)
        gw_client_set_connected(self->client, false);
    return self->client;
}

static connection *open_connection(door *owner, gw_session *session, const gw_caller *caller,
                                   gw_error *error)
{
    size_t count = 0;
    connection *self;
    LIST_FOREACH (self, &owner->connections, link)
        count++;
    if (count >= MAX_CONNECTIONS) {
        gw_fail(error, 429, "too_many_connections",
                "The gateway has %d ZeroMQ connections. Delete one, or use `cellgate kernel`.",
                MAX_CONNECTIONS);
        return NULL;
    }
    self = gw_alloc(sizeof *self);
    self->session = gw_session_hold(session);
    self->caller = *caller;
    LIST_INSERT_HEAD(&owner->connections, self, link);
    if (start_serving(owner, self, error))
        return self;
    close_connection(self, false);
    return NULL;
}

static connection *find_connection(const gw_request *request, const gw_session *session)
{
    connection *each;
    LIST_FOREACH (each, &((door *)gw_request_state(request))->connections, link)
        if (each->session == session &&
            !strcmp(each->caller.token_id, gw_request_caller(request)->token_id))
            return each;
    return NULL;
}

static void post_connection(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session || !gw_request_fields(request, (const gw_field[]){{0}}))
        return;
    if (!gw_request_gateway(request)->config->zeromq) {
        gw_answer_fail(request, 403, "zeromq_disabled",
                       "This gateway opens no ZeroMQ ports. `cellgate kernel --session ID` gives "
                       "you some on your own machine.");
        return;
    }
    gw_error error;
    connection *self = find_connection(request, session);
    if (!self)
        self =
            open_connection(gw_request_state(request), session, gw_request_caller(request), &error);
    if (!self) {
        gw_answer_error(request, &error);
        return;
    }
    gw_ports_admit(self->ports, gw_principal_of_peer(gw_request_socket(request)));
    kp_buffer_auto body = {0};
    kp_connection_write(&self->file, gw_session_facts_of(session)->template_name, &body);
    gw_answer_json(request, 200, &body);
}

static void delete_connection(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    connection *self = find_connection(request, session);
    if (self) {
        close_connection(self, false);
        /* A key is withdrawn even if that cannot be recorded. */
        gw_error error;
        (void)gw_session_audit(session, gw_request_caller(request), "connection.close",
                               (kp_span){0}, NULL, &error);
    }
    gw_answer_empty(request, 204);
}

static void *start(gw_gateway *gateway, gw_error *error)
{
    void *zeromq = zmq_ctx_new();
    if (!zeromq) {
        gw_fail(error, 500, "io_error", "libzmq could not start: %s", zmq_strerror(errno));
        return NULL;
    }
    /* A closed socket counts for a moment longer. */
    zmq_ctx_set(zeromq, ZMQ_MAX_SOCKETS, 2 * (MAX_CONNECTIONS * KP_CHANNELS + GW_MAX_TOTAL_PEERS));
    zmq_ctx_set(zeromq, ZMQ_IO_THREADS, 0); /* Every socket is inproc. */
    door *self = gw_alloc(sizeof *self);
    self->gateway = gateway;
    self->zeromq = zeromq;
    LIST_INIT(&self->connections);
    return self;
}

static void stop(void *state)
{
    door *self = state;
    while (!LIST_EMPTY(&self->connections))
        close_connection(LIST_FIRST(&self->connections), false);
    while (zmq_ctx_term(self->zeromq) < 0 && errno == EINTR)
        continue;
    free(self);
}

static const gw_route routes[] = {
    {.method = "POST", .pattern = "/v1/sessions/{id}/connection", .handle = post_connection},
    {.method = "DELETE", .pattern = "/v1/sessions/{id}/connection", .handle = delete_connection},
    {0},
};

static const gw_route *const tables[] = {routes, NULL};

const gw_door gw_zeromq_door = {.name = "http", .tables = tables, .start = start, .stop = stop};
