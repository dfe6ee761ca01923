/* A door: one protocol's routes on the HTTP listener. Every door is listed in server/doors.c. */
#pragma once

#include "gateway/net/http/request.h"

enum {
    GW_ROUTE_PUBLIC = 1 << 0, /* No token is asked for, and the caller has only door and peer. */
    GW_ROUTE_ADMIN = 1 << 1,  /* Tenants get 403. */
    GW_ROUTE_UPLOAD = 1 << 2, /* The handler runs before the body is read. See stream.h. */
};

typedef struct {
    /* "GET" takes HEAD too, whose answer has no body. "*" takes any method. */
    const char *method;
    /* Without the base path, as "/v1/sessions/{id}/files/{path...}". {name} takes one segment that
     * is not empty. A final {name...} takes the rest, and gives "" for ".../files/" and for
     * ".../files". Any other pattern also takes its path with one final slash. */
    const char *pattern;
    /* Owns the request, and must answer it exactly once, now or later. */
    void (*handle)(gw_request *request);
    unsigned flags;
    /* May be NULL. The route is passed over unless this agrees. Only the method, the path, the
     * query and the headers are known yet. */
    bool (*claims)(const gw_request *request);
} gw_route;

typedef struct {
    const char *name; /* Becomes the caller's `door`, and the label of the metrics. */
    /* Ends with NULL, and each table with a NULL method. The first route that matches wins, in the
     * order of the doors, then of the tables. */
    const gw_route *const *tables;
    /* As "/api", or NULL. A path under it that has no route gets its 404 in this door's shape. */
    const char *prefix;

    /* Each of the rest may be left out. */

    /* Gives what gw_request_state returns. NULL is a failure, and the gateway does not start. */
    void *(*start)(gw_gateway *gateway, gw_error *error);
    /* The core has stopped, and every open request was told that its client is gone. Answer those
     * that are left, and close every gw_socket. */
    void (*stop)(void *state);
    /* Appends the JSON body of an error, and returns its status. The default is the shape of /v1.
     * It also gets the listener's own errors: 401, 404, 405, 413, 429 and 503. */
    unsigned (*write_error)(const gw_request *request, const gw_error *error, kp_buffer *out);
    /* Takes ?token= as well as the Authorization header. */
    bool token_in_query;
    /* Replaces gw_access_admit with the request's token, before the body is read. The caller's
     * door and peer are set. It does not answer the request. */
    bool (*authenticate)(const gw_request *request, gw_caller *caller, gw_error *error);
} gw_door;
