/* ZMTP 3.0 with the NULL mechanism (ZeroMQ RFC 23), on plain bytes. libzmq bounds a frame but not
 * a multipart message, so it cannot face a hostile kernel or client. */
#pragma once

#include "kernelproto/buffer.h"

typedef enum { KP_ZMTP_DEALER, KP_ZMTP_SUB, KP_ZMTP_ROUTER, KP_ZMTP_XPUB } kp_zmtp_role;

/* Appends all that our side says first: the greeting, and READY with `identity` (at most 255
 * bytes). SEND NO MESSAGE UNTIL kp_zmtp_reader_ready: libzmq drops a connection on which a message
 * arrives before it has sent its own READY. So the subscription comes later too, from
 * kp_zmtp_write_due. */
void kp_zmtp_write_opening(kp_buffer *out, kp_zmtp_role role, kp_span identity);
void kp_zmtp_write_message(kp_buffer *out, const kp_span *frames, size_t count);
/* For a message that is written in pieces. The frame's `size` bytes must follow. */
void kp_zmtp_write_frame_header(kp_buffer *out, size_t size, bool more);

typedef struct kp_zmtp_reader kp_zmtp_reader;

typedef struct {
    const kp_span *frames; /* Valid until the next call on the reader. */
    size_t count;
    /* Zero for a whole message. Otherwise the size of one that passed the limit: its frames are cut
     * short, so its signature cannot be checked, and what fitted serves to tell its sender. */
    size_t oversize;
} kp_zmtp_message;

/* The longest command, such as READY with its properties. A longer one gives KP_TOO_LARGE. */
#define KP_ZMTP_MAX_COMMAND_BYTES 8192

/* Holds at most `limit` bytes and KP_MAX_FRAMES frames. It allocates as bytes arrive, never on the
 * word of a length field, and gives large allocations back between messages. NULL without memory.
 */
kp_zmtp_reader *kp_zmtp_reader_new(size_t limit);
void kp_zmtp_reader_destroy(kp_zmtp_reader **reader_p);
/* Whether the peer's greeting and READY have arrived. */
bool kp_zmtp_reader_ready(const kp_zmtp_reader *reader);
/* The identity in the peer's READY, or empty. It lasts as long as the reader. */
kp_span kp_zmtp_reader_identity(const kp_zmtp_reader *reader);
/* The bytes of the current message so far, kept or not. */
size_t kp_zmtp_reader_size(const kp_zmtp_reader *reader);
/* Consumes `input` up to the end of one message (KP_OK) or all of it (KP_AGAIN). Call it until it
 * gives KP_AGAIN. Any other status is final; more than KP_MAX_FRAMES frames give KP_TOO_LARGE,
 * and an ERROR command gives KP_PEER_REFUSED. Unknown commands are skipped. */
kp_status kp_zmtp_read(kp_zmtp_reader *reader, kp_span *input, kp_zmtp_message *out);
/* Appends what our side owes for the input so far, which is mostly nothing: the subscription to
 * everything once a publisher is ready, and a PONG for the latest PING. Call it whenever
 * kp_zmtp_read has given KP_AGAIN, and send the bytes between messages. */
void kp_zmtp_write_due(kp_zmtp_reader *reader, kp_buffer *out);
