/* The opening handshake (RFC 6455 section 4). */
#pragma once

#include "kernelproto/span.h"

#define GW_WEBSOCKET_VERSION "13"
#define GW_WEBSOCKET_KEY_SIZE 25
#define GW_WEBSOCKET_ACCEPT_SIZE 29

/* A fresh Sec-WebSocket-Key. */
void gw_websocket_make_key(char out[GW_WEBSOCKET_KEY_SIZE]);
/* The Sec-WebSocket-Accept for a key. False if that is NULL, or not 16 bytes in base64. */
bool gw_websocket_accept_key(const char *key, char out[GW_WEBSOCKET_ACCEPT_SIZE]);

typedef struct {
    unsigned status; /* Zero if the answer is not HTTP. */
    bool accepted;   /* The status is 101, with the right key and subprotocol. */
    kp_span rest;    /* What follows the headers. */
} gw_websocket_answer;

/* For a client: reads the answer to a request with this key and subprotocol. False until the
 * headers are whole. */
bool gw_websocket_read_answer(kp_span bytes, const char *key, const char *subprotocol,
                              gw_websocket_answer *out);
