#include "kernelproto/sha256.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <sys/param.h>
#include <sys/platform/x86.h>

#define BLOCK_BYTES 64

/* FIPS 180-4, section 4.2.2. */
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static __m128i load(const void *from)
{
    return _mm_loadu_si128(from);
}

/* The instructions keep the eight working variables as ABEF and CDGH, and take four words of the
 * message schedule at a time. `words` holds the last sixteen. */
__attribute__((target("sha,ssse3"))) static void compress(uint32_t h[8], const char *data,
                                                          size_t blocks)
{
    const __m128i big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    __m128i abef = load((uint32_t[]){h[5], h[4], h[1], h[0]});
    __m128i cdgh = load((uint32_t[]){h[7], h[6], h[3], h[2]});
    for (; blocks; blocks--, data += BLOCK_BYTES) {
        __m128i abef_before = abef, cdgh_before = cdgh, words[4];
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            if (i < 4) {
                words[i] = _mm_shuffle_epi8(load(data + 16 * i), big_endian);
            } else {
                __m128i last = words[(i + 3) % 4];
                __m128i partial = _mm_sha256msg1_epu32(words[i % 4], words[(i + 1) % 4]);
                partial = _mm_add_epi32(partial, _mm_alignr_epi8(last, words[(i + 2) % 4], 4));
                words[i % 4] = _mm_sha256msg2_epu32(partial, last);
            }
            __m128i input = _mm_add_epi32(words[i % 4], load(round_constants + 4 * i));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32(input, 0x0E));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    _mm_storeu_si128((__m128i *)h, _mm_shuffle_epi32(_mm_unpackhi_epi64(cdgh, abef), 0x1B));
    _mm_storeu_si128((__m128i *)(h + 4), _mm_shuffle_epi32(_mm_unpacklo_epi64(cdgh, abef), 0x1B));
}

/* Hashes the whole blocks and returns the rest. The state counts bits, as libsodium keeps it. */
static kp_span update_blocks(crypto_hash_sha256_state *state, kp_span bytes)
{
    if (!CPU_FEATURE_ACTIVE(SHA) || !CPU_FEATURE_ACTIVE(SSSE3))
        return bytes;
    size_t lead = MIN(bytes.size, (BLOCK_BYTES - state->count / 8 % BLOCK_BYTES) % BLOCK_BYTES);
    crypto_hash_sha256_update(state, (const unsigned char *)bytes.data, lead);
    size_t blocks = (bytes.size - lead) / BLOCK_BYTES;
    if (blocks)
        compress(state->state, bytes.data + lead, blocks);
    state->count += blocks * BLOCK_BYTES * 8;
    return kp_span_slice(bytes, lead + blocks * BLOCK_BYTES, bytes.size);
}

#endif

void kp_sha256_update(crypto_hash_sha256_state *state, kp_span bytes)
{
#ifdef __x86_64__
    bytes = update_blocks(state, bytes);
#endif
    crypto_hash_sha256_update(state, (const unsigned char *)bytes.data, bytes.size);
}
