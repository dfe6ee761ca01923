/* libsodium's SHA-256, on the processor's SHA instructions where it has them. Every relayed byte is
 * hashed, and libsodium has only portable code for that. Private to this library. */
#pragma once

#include <sodium.h>

#include "kernelproto/span.h"

/* Has the effect of crypto_hash_sha256_update. */
void kp_sha256_update(crypto_hash_sha256_state *state, kp_span bytes);
