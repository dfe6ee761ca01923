/* Jupyter messages on a libzmq socket. Nothing here blocks. A route is the identities in front of
 * a message, each after a byte that gives its size. */
#pragma once

#include <czmq.h>

#include "kernelproto/buffer.h"
#include "kernelproto/wire.h"
#include "kernelproto/zmtp.h"

kp_span gw_frame_span(zframe_t *frame);
/* As kp_wire_decode. Appends the route, which starts with the identity `sender`. */
kp_status gw_frames_decode(const kp_zmtp_message *raw, kp_span sender, kp_signer *signer,
                           kp_channel channel, kp_buffer *route, kp_message **out);
/* On iopub, the message's type is the topic. Zero or negative errno, and then nothing was sent. */
int gw_frames_send(void *socket, const kp_signer *signer, const kp_message *message, kp_span route);
