/* Numbers, bytes and messages in a binary form, for state that a later process reads back. A number
 * is 8 bytes, little-endian. Bytes follow their count. */
#pragma once

#include "kernelproto/buffer.h"
#include "kernelproto/message.h"

void kp_serial_put_number(kp_buffer *out, uint64_t number);
void kp_serial_put_bytes(kp_buffer *out, kp_span bytes);
void kp_serial_put_message(kp_buffer *out, const kp_message *message);

/* After the first failure every read gives zero or nothing, so a reader checks once, at the end. */
typedef struct {
    kp_span rest;
    bool failed;
} kp_serial;

uint64_t kp_serial_number(kp_serial *in);
/* Fails for a number that is not below `limit`. */
size_t kp_serial_below(kp_serial *in, size_t limit);
/* Borrowed from the input. */
kp_span kp_serial_bytes(kp_serial *in);
/* Fails for bytes that hold a NUL or do not fit beside the terminator. */
void kp_serial_text(kp_serial *in, char *out, size_t size);
/* NULL on failure. */
kp_message *kp_serial_message(kp_serial *in);
