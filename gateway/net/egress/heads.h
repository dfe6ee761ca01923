/* The heads of the HTTP/1 messages that pass through the proxy (RFC 9112). Bodies are never parsed:
 * a connection carries one request to one checked host, and both ends are told that it closes. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/net/egress/address.h"
#include "kernelproto/buffer.h"

#define GW_MAX_HEAD_BYTES ((size_t)64 << 10)

/* The size of the head at the front, with its empty line, or zero if it has not ended. The first
 * `searched` bytes are known not to hold the end. */
size_t gw_head_size(kp_span bytes, size_t searched);

typedef struct {
    char method[24];
    bool is_tunnel, has_body;
    gw_host host;
    uint16_t port;
} gw_proxy_request;

/* Takes a whole head. For any method but CONNECT, appends the head that the server is to get. */
bool gw_head_read_request(kp_span head, gw_proxy_request *out, kp_buffer *forward, gw_error *error);
/* Appends the head that the sandbox is to get. Gives the status, or zero if this is not HTTP. */
unsigned gw_head_pass_response(kp_span head, kp_buffer *forward);
/* Appends a whole response. The message is its reason phrase too, which is all that most clients
 * show of a refused CONNECT. */
void gw_head_write_refusal(const gw_error *error, kp_buffer *out);
