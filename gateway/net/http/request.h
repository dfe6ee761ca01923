/* One HTTP request, as a door sees it. It lives, with all that these functions give, until the door
 * answers it. That must happen exactly once, also if the client has gone: the answer is then
 * dropped. The gw_answer functions and gw_stream_end are answers. No function here calls a door's
 * callback before it returns. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "gateway/base/caller.h"
#include "gateway/base/fields.h"
#include "gateway/base/gateway.h"
#include "gateway/config/config.h"
#include "kernelproto/buffer.h"

typedef struct gw_request gw_request;

gw_gateway *gw_request_gateway(const gw_request *request);
/* What the door's `start` gave. */
void *gw_request_state(const gw_request *request);
const gw_caller *gw_request_caller(const gw_request *request);
/* The client's socket, only to ask the kernel about. -1 if the client has gone. */
int gw_request_socket(const gw_request *request);

const char *gw_request_method(const gw_request *request);
/* As it was sent, still percent-encoded, without the base path and the query. */
const char *gw_request_path(const gw_request *request);
/* The configured base path, for links: "" or as "/gateway". */
const char *gw_request_base_path(const gw_request *request);
/* A part of the route's pattern, percent-decoded: any bytes but NUL, which gets a 400 before the
 * handler runs. It may hold "/" and "..". NULL if the pattern has no such name. */
const char *gw_request_param(const gw_request *request, const char *name);
/* The first value of a key, decoded likewise. "" for a key with no value, NULL if it is missing. */
const char *gw_request_query(const gw_request *request, const char *name);
/* Steps through the query. Start with `*cursor` zero. */
bool gw_request_query_next(const gw_request *request, size_t *cursor, const char **name,
                           const char **value);
/* A 400 that names the key, if the query has one outside `names`, which ends with NULL. */
bool gw_request_query_check(const gw_request *request, const char *const *names, gw_error *error);
/* A whole number in the query. A missing key leaves `out` as it is. */
bool gw_request_query_integer(const gw_request *request, const char *name, int64_t least,
                              int64_t most, int64_t *out, gw_error *error);
/* The first header of that name, in any case, or NULL. */
const char *gw_request_header(const gw_request *request, const char *name);
/* Whether a header that is a list with commas has this item, in any case and whatever its
 * parameters: ("Accept", "text/event-stream"), ("Connection", "upgrade"). */
bool gw_request_header_has(const gw_request *request, const char *name, const char *item);
/* From `Authorization: Bearer T` or `token T`, else from ?token= if the door allows it, or NULL. */
const char *gw_request_token(const gw_request *request);
/* A 403 if a page of another origin sent the request, unless `allow_origin` names that origin. */
bool gw_request_check_origin(const gw_request *request, gw_error *error);

/* The whole body, as it was sent. Above `max_message_mb` the handler never runs. */
kp_span gw_request_body(const gw_request *request);
/* The body as one strict JSON value, repaired as kp_json_repair does, or empty for no body. */
bool gw_request_json(gw_request *request, kp_span *out, gw_error *error);

/* gw_fields_read on the body. On failure, it has answered the request. */
bool gw_request_fields(gw_request *request, const gw_field *fields);

/* `gone` is called at most once, from the loop, if before the answer the client disconnects or
 * passes a deadline, its token is revoked or the listener stops. The request must still be
 * answered, there or later. If the client has gone already, the call follows soon. A second call of
 * this replaces the first, and NULL removes it. */
void gw_request_on_gone(gw_request *request, void (*gone)(void *context), void *context);
bool gw_request_is_gone(const gw_request *request);

/* Adds a header to the answer to come. Both are copied. Control characters become spaces. */
void gw_request_add_header(gw_request *request, const char *name, const char *value);

void gw_answer_empty(gw_request *request, unsigned status);
/* Takes the bytes out of `body`, without a copy. A buffer that has failed gives a 500. */
void gw_answer_bytes(gw_request *request, unsigned status, const char *type, kp_buffer *body);
/* The same, as application/json. */
void gw_answer_json(gw_request *request, unsigned status, kp_buffer *body);
/* Consumes `value`. */
void gw_answer_value(gw_request *request, unsigned status, json_t *value);
/* In the door's shape, with Retry-After if the error has it. */
void gw_answer_error(gw_request *request, const gw_error *error);
/* gw_fail and gw_answer_error in one. */
__attribute__((format(printf, 4, 5))) void
gw_answer_fail(gw_request *request, unsigned status, const char *code, const char *format, ...);
/* A gw_done whose context is the request: 204, or the error. */
void gw_answer_done(void *request, const gw_error *error);
/* Sends part of a regular file, at most 16 MiB, and consumes the descriptor. If the file turns out
 * shorter, the answer is a 500. Anything larger goes through gw_stream_pull. */
void gw_answer_file(gw_request *request, unsigned status, const char *type, int fd, uint64_t offset,
                    uint64_t size);
