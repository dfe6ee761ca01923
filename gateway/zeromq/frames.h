/* Jupyter messages on a libzmq socket. Nothing here blocks. A route is the identities in front of
 * a message, each after a byte that gives its size. */
#pragma once

#include <czmq.h>

#include "kernelproto/buffer.h"
#include "kernelproto/wire.h"

/* The next message, or NULL. The socket's ZMQ_RCVTIMEO must be zero. One that passes `max_bytes` or
 * KP_MAX_FRAMES is read to its end, and comes back with no frames. */
zmsg_t *gw_frames_receive(void *socket, size_t max_bytes);
/* As kp_wire_decode. Appends the route. */
kp_status gw_frames_decode(zmsg_t *frames, kp_signer *signer, kp_channel channel, kp_buffer *route,
                           kp_message **out);
/* On iopub, the message's type is the topic. Zero or negative errno, and then nothing was sent. */
int gw_frames_send(void *socket, const kp_signer *signer, const kp_message *message, kp_span route);
