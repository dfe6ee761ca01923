/* Connect RPC with the JSON codec, in which envd is called. */
#pragma once

#include "gateway/net/http/request.h"

#define GW_CONNECT_STREAM_TYPE "application/connect+json"

bool gw_connect_is_call(const gw_request *request);
/* Appends the error as Connect spells it. */
void gw_connect_write_error(const gw_error *error, kp_buffer *out);
/* Appends the envelope that ends a stream. `error` may be NULL. */
void gw_connect_write_end(const gw_error *error, kp_buffer *out);
/* Answers any request with the error. A streaming call gets it as the end of an empty stream. */
void gw_connect_fail(gw_request *request, const gw_error *error);
/* A gw_done whose context is the request of a unary call: an empty message, or the error. */
void gw_connect_done(void *request, const gw_error *error);
/* gw_envelope_take, with a 400. */
bool gw_connect_take(kp_span *rest, kp_buffer *out, gw_error *error);
