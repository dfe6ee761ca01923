/* The framing of Connect streams: a byte of flags, a 32-bit big-endian size, and a JSON message. */
#pragma once

#include "kernelproto/buffer.h"

/* Moves the next message from `rest` to `out`, which gets it as a strict JSON object. False for one
 * that is cut short, compressed or no object. */
bool gw_envelope_take(kp_span *rest, kp_buffer *out);
/* `last` marks the object that ends a stream. */
void gw_envelope_write(kp_buffer *out, kp_span message, bool last);
