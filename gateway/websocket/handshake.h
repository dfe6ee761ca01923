/* The keys of the opening handshake (RFC 6455 section 4). */
#pragma once

#include <stdbool.h>

#define GW_WEBSOCKET_VERSION "13"
#define GW_WEBSOCKET_KEY_SIZE 25
#define GW_WEBSOCKET_ACCEPT_SIZE 29

/* A fresh Sec-WebSocket-Key. */
void gw_websocket_make_key(char out[GW_WEBSOCKET_KEY_SIZE]);
/* The Sec-WebSocket-Accept for a key. False if that is NULL, or not 16 bytes in base64. */
bool gw_websocket_accept_key(const char *key, char out[GW_WEBSOCKET_ACCEPT_SIZE]);
