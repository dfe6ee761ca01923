/* Jupyter connection files. */
#pragma once

#include "kernelproto/buffer.h"
#include "kernelproto/message.h"

#define KP_MAX_CONNECTION_FILE_BYTES ((size_t)64 << 10)
#define KP_ENDPOINT_SIZE 288

typedef struct {
    char transport[4]; /* "tcp" or "ipc". */
    char ip[256];
    uint16_t ports[KP_CHANNELS];
    char scheme[16];
    kp_buffer key;
} kp_connection;

/* Unknown fields are ignored. The key and the five ports must be there; the rest defaults to tcp,
 * 127.0.0.1 and hmac-sha256. Release the result. */
kp_status kp_connection_parse(kp_span text, kp_connection *out);
/* Wipes and frees the key. */
void kp_connection_release(kp_connection *connection);
void kp_connection_write(const kp_connection *connection, const char *kernel_name, kp_buffer *out);
/* As "tcp://127.0.0.1:5555" or "ipc:///path-1". */
void kp_connection_endpoint(const kp_connection *connection, kp_channel channel,
                            char out[KP_ENDPOINT_SIZE]);
