/* Signed ZeroMQ frames: identities, delimiter, signature, four JSON parts, buffers. */
#pragma once

#include "kernelproto/message.h"

#define KP_MAX_IDENTITIES 16
#define KP_MAX_FRAMES (KP_MAX_IDENTITIES + 6 + KP_MAX_BUFFERS)
/* A signature is refused again for at least this many later messages. Memory grows with use. */
#define KP_REPLAY_WINDOW 65536

typedef struct kp_signer kp_signer;

/* `scheme` is "hmac-sha256" or "hmac-sha512". A key has any length; the empty key turns signing
 * and replay refusal off, as the protocol says. `replay_window` is how many signatures to
 * remember at the least. */
kp_status kp_signer_new(const char *scheme, kp_span key, size_t replay_window, kp_signer **out);
/* Wipes the key. */
void kp_signer_destroy(kp_signer **signer_p);

/* Checks the signature on the bytes as they came, in constant time, then refuses a replay, and
 * only then parses. `identities`, which may be NULL, gets the count of frames before the delimiter.
 */
kp_status kp_wire_decode(kp_signer *signer, kp_channel channel, const kp_span *frames, size_t count,
                         size_t *identities, kp_message **out);

/* The frames from the delimiter on. They borrow from the message and from this struct. */
typedef struct {
    kp_span frames[6 + KP_MAX_BUFFERS];
    size_t count;
    char signature[129];
} kp_wire;

void kp_wire_encode(const kp_signer *signer, const kp_message *message, kp_wire *out);
