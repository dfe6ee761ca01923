/* Decides from a request's head whether it goes to a door, and to which. */
#include <stdlib.h>
#include <string.h>

#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

/* A body this small is always taken. It is also all that a route without a token takes. */
#define SMALL_BODY_BYTES ((size_t)256 << 10)
/* The larger ones in memory may together be this many times `max_message_mb`. */
#define LARGE_BODIES 8
/* A body must grow by this much in each `client_timeout`. */
#define PROGRESS_BYTES ((size_t)16 << 10)

static bool is_under(const char *path, const char *prefix)
{
    size_t size = strlen(prefix);
    return strncmp(path, prefix, size) == 0 && (!path[size] || path[size] == '/');
}

static bool takes_method(const gw_route *route, const char *method)
{
    return strcmp(route->method, method) == 0 || strcmp(route->method, "*") == 0 ||
           (strcmp(route->method, "GET") == 0 && strcmp(method, "HEAD") == 0);
}

/* Routes that match in all but the method are added to `allowed`. */
static const gw_route *search_door(gw_request *request, kp_buffer *allowed)
{
    for (const gw_route *const *table = request->door->tables; *table; table++) {
        for (const gw_route *route = *table; route->method; route++) {
            if (!gw_pattern_match(route->pattern, request->path, &request->params) ||
                (route->claims && !route->claims(request)))
                continue;
            if (takes_method(route, request->method))
                return route;
            if (!gw_list_has(allowed->data, kp_span_of(route->method)))
                kp_buffer_format(allowed, "%s%s", allowed->size ? ", " : "", route->method);
        }
    }
    return NULL;
}

static void enter_door(gw_request *request, size_t index)
{
    request->door = request->http->doors[index];
    request->door_state = request->http->door_states[index];
}

/* With no route, the door is the one in whose shape the error is best given, or NULL. */
static void find_route(gw_request *request, kp_buffer *allowed)
{
    size_t end = request->http->doors_started, nearest = end;
    for (size_t i = 0; i < end; i++) {
        enter_door(request, i);
        if ((request->route = search_door(request, allowed)))
            return;
        const char *prefix = request->door->prefix;
        if (nearest == end && (allowed->size || (prefix && is_under(request->path, prefix))))
            nearest = i;
    }
    enter_door(request, nearest);
}

static bool refuse_path(gw_request *request, const kp_buffer *allowed, gw_error *error)
{
    if (!allowed->size)
        return gw_fail(error, 404, "not_found", "There is no route %.200s. See %s/openapi.json.",
                       kp_buffer_span(&request->target_path).data, gw_request_base_path(request));
    gw_request_add_header(request, "Allow", allowed->data);
    return gw_fail(error, 405, "method_not_allowed", "%.200s takes %s, and not %s.", request->path,
                   allowed->data, request->method);
}

/* A body with two lengths is how a request is smuggled past a proxy (RFC 9112, 6.3). */
static bool read_framing(gw_request *request, gw_error *error)
{
    const char *name, *value;
    size_t lengths = 0;
    bool valid = true;
    for (size_t cursor = 0; gw_pairs_next(&request->headers, &cursor, &name, &value);) {
        if (strcasecmp(name, "Transfer-Encoding") == 0) {
            valid = valid && strcasecmp(value, "chunked") == 0;
            request->declared_size = -1;
            lengths++;
        } else if (strcasecmp(name, "Content-Length") == 0) {
            valid = valid && *value && !value[strspn(value, "0123456789")];
            request->declared_size = strtoll(value, NULL, 10);
            lengths++;
        } else {
            valid = valid && !strpbrk(name, " \t");
        }
    }
    if (valid && lengths <= 1)
        return true;
    request->declared_size = -1; /* So the answer is sent at once, and ends the connection. */
    return gw_fail(error, 400, "invalid_request",
                   "Send one Content-Length or \"Transfer-Encoding: chunked\", and no space in a "
                   "header's name.");
}

static bool check_head(gw_request *request, gw_error *error)
{
    if (!read_framing(request, error))
        return false;
    if (request->http->refusing || request->headers.status != KP_OK ||
        request->query.status != KP_OK || request->params.status != KP_OK) {
        gw_fail(error, 503, request->http->refusing ? "stopping" : "unavailable",
                "The gateway is %s. Try again soon.",
                request->http->refusing ? "stopping" : "out of memory");
        error->retry_after_s = 1;
        return false;
    }
    if (request->target_has_nul)
        return gw_fail(error, 400, "invalid_request", "Remove %%00 from the URL.");
    return gw_origin_check_host(request, error);
}

static void lose_token(void *context)
{
    const gw_request *request = context;
    if (request->connection)
        gw_connection_cut(request->connection);
}

static bool authorise(gw_request *request, gw_error *error)
{
    gw_access *access = request->gateway->access;
    gw_caller *caller = &request->caller;
    if (request->route->flags & GW_ROUTE_PUBLIC)
        return true;
    if (!(request->door->authenticate
              ? request->door->authenticate(request, caller, error)
              : gw_access_admit(access, gw_request_token(request), caller, error)))
        return false;
    if (request->route->flags & GW_ROUTE_ADMIN && !caller->admin)
        return gw_fail(error, 403, "forbidden", "This route needs the administrator's token.");
    if (!gw_connection_occupy(request->connection, caller, error))
        return false;
    gw_grant_start(&request->grant, access, caller, lose_token, request);
    return true;
}

static size_t most_message_bytes(const gw_request *request)
{
    return (size_t)request->gateway->config->max_message_mb << 20;
}

static bool check_size(const gw_request *request, uint64_t size, gw_error *error)
{
    if (request->route->flags & GW_ROUTE_PUBLIC && size > SMALL_BODY_BYTES)
        return gw_fail(error, 413, "too_large", "This route takes a body of at most %zu KiB.",
                       SMALL_BODY_BYTES >> 10);
    return size <= most_message_bytes(request) ||
           gw_fail(error, 413, "too_large",
                   "A request's body may have at most %zu MiB (max_message_mb). Upload large data "
                   "as a file.",
                   most_message_bytes(request) >> 20);
}

bool gw_admit(gw_request *request)
{
    kp_buffer_auto allowed = {0};
    const char *base = gw_request_base_path(request);
    if (is_under(request->path, base)) {
        request->path = request->path[strlen(base)] ? request->path + strlen(base) : "/";
        find_route(request, &allowed);
    }
    request->caller.door = request->door ? request->door->name : "http";
    memcpy(request->caller.peer, request->connection->peer, sizeof request->caller.peer);

    gw_error error;
    if (check_head(request, &error)) {
        if (gw_origin_answer_preflight(request))
            return false;
        if (!request->route)
            refuse_path(request, &allowed, &error);
        else if (authorise(request, &error) &&
                 (request->route->flags & GW_ROUTE_UPLOAD || request->declared_size < 0 ||
                  check_size(request, (uint64_t)request->declared_size, &error)))
            return true;
    }
    gw_answer_error(request, &error);
    return false;
}

/* A tenant may take half, so that its slow or long requests do not keep all others out. */
static bool has_room_for_body(const gw_request *request)
{
    size_t most = LARGE_BODIES * most_message_bytes(request), own = 0;
    if (request->caller.admin || request->http->body_bytes <= most / 2)
        return request->http->body_bytes <= most;
    const gw_request *other;
    LIST_FOREACH (other, &request->http->requests, link)
        own += strcmp(other->caller.tenant, request->caller.tenant) ? 0 : other->counted_bytes;
    return request->http->body_bytes <= most && own <= most / 2;
}

void gw_admit_body(gw_request *request, kp_span bytes)
{
    gw_http *http = request->http;
    size_t before = request->body.size, size = before + bytes.size;
    gw_error error;
    if (!check_size(request, size, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    request->body.limit = most_message_bytes(request);
    kp_buffer_add(&request->body, bytes);
    if (size > SMALL_BODY_BYTES) {
        http->body_bytes += size - request->counted_bytes;
        request->counted_bytes = size;
    }
    if (request->body.status != KP_OK || (request->counted_bytes && !has_room_for_body(request))) {
        gw_fail(&error, 503, "unavailable", "Too many large requests are open. Try again soon.");
        error.retry_after_s = 1;
        gw_answer_error(request, &error);
    } else if (size / PROGRESS_BYTES != before / PROGRESS_BYTES) {
        gw_connection_set_deadline(request->connection);
    }
}
