/* What the listener's files share. Doors do not include it.
 *
 * libmicrohttpd takes an answer, and suspends a connection, only inside its own callbacks. So what
 * a door does is only noted in the request, the connection is resumed, and the next callback acts.
 */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "gateway/access/access.h"
#include "gateway/base/loop.h"
#include "gateway/net/http/door.h"
#include "gateway/net/http/server.h"
#include "gateway/net/http/stream.h"
#include "gateway/net/http/upgrade.h"

typedef struct gw_connection gw_connection;
typedef struct gw_acceptor gw_acceptor;
typedef struct gw_relay gw_relay;

typedef struct {
    TAILQ_HEAD(, gw_connection) members; /* The oldest first. */
    int64_t count;
} gw_connection_set;

struct gw_http {
    gw_gateway *gateway;
    struct MHD_Daemon *daemon;
    gw_acceptor *acceptor;
    gw_watch watch;
    gw_timer timer;
    bool woken, refusing, loopback;
    char *url;
    char start_failure[256]; /* The library's first complaint. */
    const gw_door *const *doors;
    void **door_states; /* In the order of those. */
    size_t doors_started;
    /* A connection is busy while it serves a caller with a good token. Others can be evicted. */
    gw_connection_set idle, busy;
    LIST_HEAD(, gw_request) requests;
    size_t body_bytes; /* Of all bodies that are held in memory. */
};

struct gw_socket {
    gw_connection *connection;                /* NULL once that has closed. */
    struct MHD_UpgradeResponseHandle *handle; /* NULL under TLS. */
    int fd;
};

struct gw_connection {
    gw_http *http;
    struct MHD_Connection *handle; /* NULL while it lingers. */
    int fd;
    char peer[48];
    char tenant[GW_NAME_SIZE]; /* While busy. */
    gw_connection_set *set;    /* NULL once it is cut. */
    TAILQ_ENTRY(gw_connection) link;
    int64_t joined_us;
    gw_request *request;
    bool suspended, upgraded;
    bool unread; /* The client may still be sending. */
    gw_timer deadline, watch_delay;
    gw_watch watch;
    gw_socket *socket; /* While a door has it. */
    gw_relay *relay;
};

typedef enum { GW_STAGE_NEW, GW_STAGE_HEAD, GW_STAGE_BODY, GW_STAGE_WHOLE } gw_stage;

/* It is freed when it has no connection and is not held. */
struct gw_request {
    gw_gateway *gateway;
    gw_http *http;             /* NULL once the listener has stopped. */
    gw_connection *connection; /* NULL once the library is done with the request. */
    bool held;                 /* By a door. */
    LIST_ENTRY(gw_request) link;
    gw_stage stage;
    int64_t started_us;

    char method[24];
    kp_buffer target_path;
    const char *path; /* In target_path, after the base path. */
    bool target_has_nul;
    kp_buffer query, headers, params; /* Pairs. */
    int64_t declared_size;
    kp_buffer body, repaired_body;
    size_t counted_bytes; /* Its share of the listener's body_bytes. */

    const gw_door *door;
    void *door_state;
    const gw_route *route;
    gw_caller caller;
    gw_grant grant;

    gw_timer notice; /* Calls the door back, from the loop. */
    bool gone, gone_told;
    void (*on_gone)(void *context);
    void *gone_context;

    unsigned status;               /* Zero until there is an answer. */
    struct MHD_Response *response; /* Until the library takes it. */
    kp_buffer answer_headers;      /* Pairs. */

    struct {
        const gw_upload_handlers *handlers;
        void *context;
        bool paused, ended;
    } upload;
    struct {
        kp_buffer queue;
        size_t sent;
        bool ended, aborted, emptied;
        uint64_t unpulled;
        size_t (*read)(void *context, char *out, size_t room);
        void (*drained)(void *context); /* Also the `sent` of gw_stream_pull. */
        void *context;
    } stream;
    struct {
        gw_upgraded *done;
        void *context;
    } upgrade;
};

/* server.c. Runs the library again before the loop sleeps. */
void gw_http_wake(gw_http *http);

/* listener.c. Takes the listening socket, and sets the URL. */
gw_acceptor *gw_acceptor_start(gw_http *http, int listener, gw_error *error);
void gw_acceptor_destroy(gw_acceptor **acceptor_p);
/* Descriptors may have come free. */
void gw_acceptor_restock(gw_acceptor *acceptor);

/* connection.c. */
void gw_connection_notify(void *http, struct MHD_Connection *handle, void **context,
                          enum MHD_ConnectionNotificationCode code);
/* Makes the connection busy for the caller, or fails if that would pass a cap. */
bool gw_connection_occupy(gw_connection *connection, const gw_caller *caller, gw_error *error);
/* Its request has ended, and it waits for the next. */
void gw_connection_vacate(gw_connection *connection);
/* Cuts it after `client_timeout`, unless this is called again or `deadline` is stopped. */
void gw_connection_set_deadline(gw_connection *connection);
void gw_connection_watch_hangup(gw_connection *connection, bool wanted);
/* Only inside the library's access handler or content reader. */
void gw_connection_suspend(gw_connection *connection);
/* `connection` may be NULL, or not suspended. */
void gw_connection_resume(gw_connection *connection);
void gw_connection_cut(gw_connection *connection);
/* Cuts the connection that has been idle longest, if that is at least `idle_ms`. */
void gw_connections_evict(gw_http *http, int64_t idle_ms);
void gw_connections_cut_all(gw_http *http);

/* exchange.c: the library's callbacks for a request, and the request's life. */
void *gw_exchange_begin(void *http, const char *target, struct MHD_Connection *handle);
enum MHD_Result gw_exchange_step(void *http, struct MHD_Connection *handle, const char *url,
                                 const char *method, const char *version, const char *data,
                                 size_t *size, void **context);
void gw_exchange_end(void *http, struct MHD_Connection *handle, void **context,
                     enum MHD_RequestTerminationCode code);
/* The client has gone. The door is told soon. */
void gw_exchange_lose(gw_request *request);
/* Makes the call that the door is owed, if any. The request may be freed. */
void gw_exchange_notify(void *request);
/* The door is done with the request, which may be freed. */
void gw_exchange_release(gw_request *request);

/* admission.c. Finds the route and the caller from the head, or else answers. */
bool gw_admit(gw_request *request);
/* Takes more of a body that is held in memory, or else answers. */
void gw_admit_body(gw_request *request, kp_span bytes);

/* origin.c. */
bool gw_origin_check_host(const gw_request *request, gw_error *error);
/* Answers a browser's preflight request. False if the request is none. */
bool gw_origin_answer_preflight(gw_request *request);
/* Lets an allowed page read the answer. */
void gw_origin_add_headers(gw_request *request);

/* answer.c. Consumes the response, and leaves the request held. `type` may be NULL. */
void gw_respond(gw_request *request, unsigned status, const char *type,
                struct MHD_Response *response);
/* Appends the member "error", as /v1 has it. */
void gw_error_write_member(const gw_error *error, kp_buffer *out);

/* upgrade.c. Sends the 101 and hands the connection over, from the library's access handler. */
bool gw_upgrade_take_tls(gw_request *request);

/* relay.c. Gives the plain end of a TLS connection, with `first` already on its way, or -1. */
int gw_relay_start(gw_connection *connection, kp_span first);
/* Moves what can be moved. It may cut the connection, which destroys the relay. */
void gw_relay_pump(gw_relay *relay);
void gw_relay_destroy(gw_relay **relay_p);

/* stream.c. Gives the door what has come. False if nothing more can be taken until it resumes or
 * answers. */
bool gw_upload_deliver(gw_request *request);
