/* The connecting side of ZMTP 3.0 with the NULL mechanism (ZeroMQ RFC 23), on plain bytes.
 * libzmq bounds a frame but not a multipart message, so it cannot face a hostile kernel. */
#pragma once

#include "kernelproto/buffer.h"

typedef enum { KP_ZMTP_DEALER, KP_ZMTP_SUB } kp_zmtp_role;

/* Appends all that our side says first: the greeting, READY with `identity` (at most 255 bytes),
 * and for a subscriber the subscription to everything. Messages may follow at once. */
void kp_zmtp_write_opening(kp_buffer *out, kp_zmtp_role role, kp_span identity);
void kp_zmtp_write_message(kp_buffer *out, const kp_span *frames, size_t count);

typedef struct kp_zmtp_reader kp_zmtp_reader;

typedef struct {
    const kp_span *frames; /* Valid until the next call on the reader. */
    size_t count;
    /* Zero for a whole message. Otherwise the size of one that passed the limit: its frames are cut
     * short, so its signature cannot be checked, and what fitted serves to tell its sender. */
    size_t oversize;
} kp_zmtp_message;

/* Holds at most `limit` bytes and KP_MAX_FRAMES frames. It allocates as bytes arrive, never on the
 * word of a length field, and gives large allocations back between messages. NULL without memory.
 */
kp_zmtp_reader *kp_zmtp_reader_new(size_t limit);
void kp_zmtp_reader_destroy(kp_zmtp_reader **reader_p);
/* Whether the peer's greeting and READY have arrived. */
bool kp_zmtp_reader_ready(const kp_zmtp_reader *reader);
/* Consumes `input` up to the end of one message (KP_OK) or all of it (KP_AGAIN). Call it until it
 * gives KP_AGAIN. Any other status is final; more than KP_MAX_FRAMES frames give KP_TOO_LARGE. */
kp_status kp_zmtp_read(kp_zmtp_reader *reader, kp_span *input, kp_zmtp_message *out);
