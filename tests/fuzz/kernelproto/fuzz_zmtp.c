/* The reader gives the same messages and the same end, however the bytes are divided. */
#include "kernelproto/wire.h"
#include "kernelproto/zmtp.h"
#include "tests/fuzz/kernelproto/require.h"

#define LIMIT 300

static void transcribe(kp_span input, size_t step, kp_buffer *out)
{
    kp_zmtp_reader *reader = kp_zmtp_reader_new(LIMIT);
    kp_status status = KP_AGAIN;
    for (size_t at = 0; at < input.size && status == KP_AGAIN; at += step) {
        kp_span piece = kp_span_slice(input, at, at + step);
        for (kp_zmtp_message message; (status = kp_zmtp_read(reader, &piece, &message)) == KP_OK;) {
            size_t held = 0;
            for (size_t i = 0; i < message.count; i++)
                held += message.frames[i].size;
            assert(message.count <= KP_MAX_FRAMES && held <= LIMIT);
            assert(!message.oversize || (held == LIMIT && message.oversize > LIMIT));
            kp_zmtp_write_message(out, message.frames, message.count);
        }
    }
    kp_zmtp_write_due(reader, out);
    kp_buffer_add_text(out, kp_status_text(status));
    kp_zmtp_reader_destroy(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_buffer_auto whole = {0}, divided = {0};
    transcribe((kp_span){(const char *)data, size}, size, &whole);
    transcribe((kp_span){(const char *)data, size}, 1 + size % 11, &divided);
    require_equal(kp_buffer_span(&whole), kp_buffer_span(&divided));
    return 0;
}
