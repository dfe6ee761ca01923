/* An authenticated, encrypted connection from the gateway to a pod or to another replica.
 *
 * The caller sends a greeting and a fresh X25519 key, and the listener answers with a fresh key of
 * its own. The two ChaCha20-Poly1305 keys are a hash, keyed with the listener's secret, of all that
 * was sent, the gateway's public key, and two shared secrets: of the two fresh keys, and of the
 * listener's fresh key and the gateway's own. So only the gateway can call, even if a pod's lock is
 * read, and a lock says nothing about any other. Each side is proven by its first record.
 *
 * A record is a 16-bit size and that many sealed bytes, with a count as the nonce. Nothing is ever
 * read beyond the record that is asked for. Failures are a negative errno, and -EBADMSG for bytes
 * that the other side did not seal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define SB_SEALED_KEY_BYTES 32
#define SB_SEALED_MAX_RECORD 32768

/* What a listener is given. */
typedef struct {
    unsigned char secret[SB_SEALED_KEY_BYTES], gateway[SB_SEALED_KEY_BYTES];
} sb_lock;

/* What only the gateway has. */
typedef struct {
    sb_lock lock;
    unsigned char private_key[SB_SEALED_KEY_BYTES];
} sb_key;

/* The key for the listener called `name`. */
void sb_key_derive(const unsigned char master[SB_SEALED_KEY_BYTES], const char *name, sb_key *out);

typedef struct {
    unsigned char key[SB_SEALED_KEY_BYTES];
    uint64_t count;
} sb_sealed_direction;

typedef struct {
    int fd;
    int64_t deadline_ms; /* For all but the relay, by sb_now_ms. */
    sb_sealed_direction in, out;
} sb_sealed;

/* The two sides of the handshake. Set `fd` and `deadline_ms` first. */
int sb_sealed_call(sb_sealed *sealed, const sb_key *key);
int sb_sealed_answer(sb_sealed *sealed, const sb_lock *lock);
/* Accepts an `fd` of -1. */
void sb_sealed_close(sb_sealed *sealed);
#define sb_sealed_auto __attribute__((cleanup(sb_sealed_close))) sb_sealed

/* As many records as it takes, and none for no bytes. The receiver must ask for the same size. */
int sb_sealed_send(sb_sealed *sealed, const void *data, size_t size);
int sb_sealed_receive(sb_sealed *sealed, void *data, size_t size);

/* Seals all that `source` gives, and writes all that arrives to `sink`. Neither blocks. It returns
 * zero when either side's source has ended, which an empty record tells the other. */
int sb_sealed_relay(sb_sealed *sealed, int source, int sink);
