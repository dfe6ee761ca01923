/* A gateway, as the client verbs reach it. Calls block. They share nothing, so a handler or
 * another thread may make one meanwhile.
 *
 * A refusal fails with the gateway's status and message, and the code "refused". A gateway that
 * cannot be reached or breaks off gives status 503 and "unreachable". */
#pragma once

#include <sys/types.h>

#include "gateway/client/cli/arguments.h"
#include "kernelproto/buffer.h"

#define GW_REMOTE_DEFAULT_URL "http://127.0.0.1:8888"
#define GW_REMOTE_MAX_ANSWER_BYTES ((size_t)1 << 30) /* Of a whole answer, or of one line. */
#define GW_REMOTE_TICK_MS 100

typedef struct gw_remote gw_remote;

typedef enum {
    GW_REMOTE_RUNNING,           /* The verb needs a gateway that is running. */
    GW_REMOTE_OR_EMBEDDED,       /* With no URL set and none at the default address, start one. */
    GW_REMOTE_NAMED_OR_EMBEDDED, /* With no URL set, start one. */
} gw_remote_need;

/* Takes --url and --token (GW_OPTIONS_REMOTE), or else CELLGATE_URL and CELLGATE_TOKEN. With no URL
 * it takes the default address, which CELLGATE_DEFAULT_URL replaces, and then with no token the one
 * in the default state folder. SSL_CERT_FILE names other certificates to trust. From here on
 * SIGPIPE is ignored. */
gw_remote *gw_remote_open(const gw_arguments *arguments, gw_remote_need need, gw_error *error);
/* Stops an embedded gateway too. */
void gw_remote_destroy(gw_remote **remote_p);
#define gw_remote_auto __attribute__((cleanup(gw_remote_destroy))) gw_remote

/* With no final slash. */
const char *gw_remote_url(const gw_remote *remote);
/* Printable ASCII, or "". */
const char *gw_remote_token(const gw_remote *remote);
bool gw_remote_is_embedded(const gw_remote *remote);

/* Appends text to a path or a query, percent-encoded. The second keeps slashes. */
void gw_remote_add_name(kp_buffer *path, const char *name);
void gw_remote_add_path(kp_buffer *path, const char *file_path);

/* Only `method` and `path` are needed. */
typedef struct {
    const char *method;
    const char *path;           /* From its first slash, encoded, with any query. */
    const char *const *headers; /* "Name: value", ending with NULL. */
    kp_span body;               /* JSON. */
    const int *upload;          /* Or a descriptor, which is read to its end. */
    int timeout_s;              /* Of the whole call. Zero for none. */

    /* The body of a success goes to the first of these that is set. */
    bool (*line)(void *context, kp_span line); /* Each that is not empty. False abandons. */
    const int *download;
    kp_buffer *answer;
    kp_buffer *refusal; /* Gets the start of any other body. */

    /* Each header of the answer. */
    void (*header)(void *context, kp_span name, kp_span value);
    /* At least every GW_REMOTE_TICK_MS, and after a signal. False abandons the call, which then
     * fails with the code "abandoned". */
    bool (*tick)(void *context);
    void *context;
    const char *progress; /* The label of a progress bar for `upload` or `download`. */
} gw_call;

/* True for a 2xx answer that arrived whole. With `line` and no Accept header it asks for NDJSON. */
bool gw_remote_call(const gw_remote *remote, const gw_call *call, gw_error *error);
/* `body` may be empty, and `answer` NULL. */
bool gw_remote_json(const gw_remote *remote, const char *method, const char *path, kp_span body,
                    kp_buffer *answer, gw_error *error);

/* A connection with nothing said on it yet, under TLS if the URL is https. For a WebSocket. */
typedef struct {
    int fd;         /* To poll, after a send or a receive has given -EAGAIN. */
    char *host;     /* For the Host header. */
    char *prefix;   /* The URL's own path, or "". */
    void *transfer; /* Private. */
} gw_tunnel;

gw_tunnel *gw_tunnel_open(const gw_remote *remote, gw_error *error);
void gw_tunnel_destroy(gw_tunnel **tunnel_p);
/* Neither blocks. A count of bytes or negative errno; receiving zero means the end. */
ssize_t gw_tunnel_send(gw_tunnel *tunnel, const void *data, size_t size);
ssize_t gw_tunnel_receive(gw_tunnel *tunnel, void *data, size_t size);
