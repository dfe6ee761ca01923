/* What any framing accepts comes back unchanged from both. */
#include "kernelproto/framing.h"
#include "tests/fuzz/kernelproto/require.h"

static void decode(kp_framing framing, kp_span payload, bool binary)
{
    kp_message_auto *message = NULL;
    if (kp_framing_decode(framing, payload, binary, &message))
        return;
    for (framing = KP_FRAMING_LEGACY; framing <= KP_FRAMING_V1; framing++) {
        kp_buffer_auto encoded = {0};
        kp_message_auto *again = NULL;
        assert(!kp_framing_encode(framing, message, &encoded, &binary));
        kp_status status = kp_framing_decode(framing, kp_buffer_span(&encoded), binary, &again);
        /* The legacy envelope is one more level of nesting. */
        if (status == KP_TOO_LARGE && payload.size > KP_JSON_MAX_DEPTH)
            continue;
        assert(!status);
        require_same_message(message, again);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span payload = {(const char *)data, size};
    decode(KP_FRAMING_LEGACY, payload, false);
    decode(KP_FRAMING_LEGACY, payload, true);
    decode(KP_FRAMING_V1, payload, true);
    return 0;
}
