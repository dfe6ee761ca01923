#include "kernelproto/wire.h"

#include <assert.h>
#include <nettle/hmac.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/replay.h"

#define DELIMITER "<IDS|MSG>"
#define SIGNED_PARTS 4
#define FIXED_FRAMES (2 + SIGNED_PARTS)
#define SIGNATURE_SIZE (2 * SHA512_DIGEST_SIZE + 1)

typedef enum { NO_KEY, SHA256, SHA512 } signing;

/* Every relayed byte is hashed. Nettle uses the processor's SHA instructions; libsodium does not.
 */
typedef union {
    struct hmac_sha256_ctx sha256;
    struct hmac_sha512_ctx sha512;
} hmac_state;

struct kp_signer {
    signing mode;
    hmac_state keyed; /* Has taken the key and nothing else. Each signature starts from a copy. */
    kp_replay replay;
};

kp_status kp_signer_new(const char *scheme, kp_span key, size_t replay_window, kp_signer **out)
{
    bool sha512 = kp_span_is(kp_span_of(scheme), "hmac-sha512");
    if (!sha512 && !kp_span_is(kp_span_of(scheme), "hmac-sha256"))
        return KP_BAD_SCHEME;
    kp_signer *signer = sodium_init() < 0 ? NULL : calloc(1, sizeof *signer);
    if (!signer)
        return KP_NO_MEMORY;
    const unsigned char *bytes = (const unsigned char *)key.data;
    signer->mode = !key.size ? NO_KEY : sha512 ? SHA512 : SHA256;
    if (signer->mode == SHA256)
        hmac_sha256_set_key(&signer->keyed.sha256, key.size, bytes);
    if (signer->mode == SHA512)
        hmac_sha512_set_key(&signer->keyed.sha512, key.size, bytes);
    kp_replay_init(&signer->replay, replay_window);
    *out = signer;
    return KP_OK;
}

void kp_signer_destroy(kp_signer **signer_p)
{
    if (!*signer_p)
        return;
    kp_replay_release(&(*signer_p)->replay);
    sodium_memzero(*signer_p, sizeof **signer_p);
    free(*signer_p);
    *signer_p = NULL;
}

static size_t digest_bytes(const kp_signer *signer)
{
    return signer->mode == SHA512 ? SHA512_DIGEST_SIZE : SHA256_DIGEST_SIZE;
}

static kp_span sign(const kp_signer *signer, const kp_span *parts, char hex[SIGNATURE_SIZE])
{
    unsigned char digest[SHA512_DIGEST_SIZE];
    hmac_state state = signer->keyed;
    for (size_t i = 0; i < SIGNED_PARTS; i++) {
        const uint8_t *bytes = (const uint8_t *)parts[i].data;
        if (signer->mode == SHA512)
            hmac_sha512_update(&state.sha512, parts[i].size, bytes);
        else
            hmac_sha256_update(&state.sha256, parts[i].size, bytes);
    }
    if (signer->mode == SHA512)
        hmac_sha512_digest(&state.sha512, SHA512_DIGEST_SIZE, digest);
    else
        hmac_sha256_digest(&state.sha256, SHA256_DIGEST_SIZE, digest);
    sodium_memzero(&state, sizeof state);
    sodium_bin2hex(hex, SIGNATURE_SIZE, digest, digest_bytes(signer));
    return (kp_span){hex, 2 * digest_bytes(signer)};
}

/* Only lower-case hex is right, so a replay cannot pass in another spelling. */
static kp_status verify(kp_signer *signer, kp_span signature, const kp_span *parts)
{
    if (signer->mode == NO_KEY)
        return KP_OK;
    if (!signature.size)
        return KP_UNSIGNED;
    char hex[SIGNATURE_SIZE];
    if (signature.size != 2 * digest_bytes(signer) ||
        sodium_memcmp(sign(signer, parts, hex).data, signature.data, signature.size) != 0)
        return KP_BAD_SIGNATURE;
    return kp_replay_admit(&signer->replay, signature);
}

kp_status kp_wire_decode(kp_signer *signer, kp_channel channel, const kp_span *frames, size_t count,
                         size_t *identities, kp_message **out)
{
    size_t start = 0;
    while (start < count && !kp_span_is(frames[start], DELIMITER))
        start++;
    if (count - start < FIXED_FRAMES)
        return KP_BAD_FRAMING;
    const kp_span *json = frames + start + 2;
    kp_parts parts = {
        json[0], json[1], json[2], json[3], json + SIGNED_PARTS, count - start - FIXED_FRAMES};
    if (start > KP_MAX_IDENTITIES || parts.buffer_count > KP_MAX_BUFFERS)
        return KP_TOO_LARGE;
    kp_status status = verify(signer, frames[start + 1], json);
    if (!status)
        status = kp_message_new(channel, &parts, out);
    if (!status && identities)
        *identities = start;
    return status;
}

void kp_wire_encode(const kp_signer *signer, const kp_message *message, kp_wire *out)
{
    _Static_assert(sizeof out->signature == SIGNATURE_SIZE, "the longest signature fits");
    const kp_parts *parts = &message->parts;
    assert(parts->buffer_count <= KP_MAX_BUFFERS);
    out->signature[0] = '\0';
    out->frames[0] = KP_SPAN(DELIMITER);
    out->frames[2] = parts->header;
    out->frames[3] = parts->parent;
    out->frames[4] = parts->metadata;
    out->frames[5] = parts->content;
    out->frames[1] =
        signer->mode == NO_KEY ? KP_SPAN("") : sign(signer, out->frames + 2, out->signature);
    for (size_t i = 0; i < parts->buffer_count; i++)
        out->frames[FIXED_FRAMES + i] = parts->buffers[i];
    out->count = FIXED_FRAMES + parts->buffer_count;
}
