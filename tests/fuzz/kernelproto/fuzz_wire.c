/* The input is a message with one frame a line. A kernel holds the key, so it is taken unsigned. */
#include "kernelproto/wire.h"
#include "tests/fuzz/kernelproto/require.h"

static void split(const kp_message *message, size_t text_bytes)
{
    kp_buffer_auto whole = {0}, joined = {0};
    size_t cursor = 0;
    for (kp_message *piece = NULL;; kp_message_release(&piece)) {
        if (kp_message_split(message, text_bytes, &cursor, &piece))
            return;
        if (!piece)
            break;
        kp_json_read_string(&joined, kp_json_get(piece->parts.content, "text"));
    }
    kp_json_read_string(&whole, kp_json_get(message->parts.content, "text"));
    require_equal(kp_buffer_span(&whole), kp_buffer_span(&joined));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static kp_span frames[KP_MAX_FRAMES + 2];
    size_t count = 0;
    for (kp_span rest = {(const char *)data, size}; rest.size && count < KP_MAX_FRAMES + 2;)
        frames[count++] = take_until(&rest, '\n');
    kp_signer *keyless = NULL, *keyed = NULL;
    assert(!kp_signer_new("hmac-sha256", KP_SPAN(""), 4, &keyless));
    assert(!kp_signer_new(size % 2 ? "hmac-sha256" : "hmac-sha512", KP_SPAN("key"), 4, &keyed));
    kp_message_auto *message = NULL, *again = NULL;
    assert(kp_wire_decode(keyed, KP_IOPUB, frames, count, NULL, &message) != KP_OK);
    if (kp_wire_decode(keyless, KP_IOPUB, frames, count, NULL, &message) == KP_OK) {
        kp_wire wire;
        kp_wire_encode(keyed, message, &wire);
        assert(!kp_wire_decode(keyed, KP_IOPUB, wire.frames, wire.count, NULL, &again));
        require_same_message(message, again);
        assert(kp_wire_decode(keyed, KP_IOPUB, wire.frames, wire.count, NULL, &again) ==
               KP_REPLAYED);
        split(message, size / 16);
    }
    kp_signer_destroy(&keyless);
    kp_signer_destroy(&keyed);
    return 0;
}
