/* The reader gives the same messages and the same end, however the bytes are divided. The same
 * bytes are also read as the answer to an opening handshake. */
#include <assert.h>
#include <stdint.h>

#include "gateway/net/websocket/handshake.h"
#include "gateway/net/websocket/reader.h"
#include "tests/fuzz/kernelproto/require.h"

#define LIMIT 20000

static void transcribe(kp_span input, bool from_client, size_t step, kp_buffer *out)
{
    gw_reader *reader = gw_reader_new(from_client, LIMIT);
    gw_read read = {.kind = GW_READ_MORE};
    for (size_t at = 0; at < input.size && read.kind != GW_READ_FAULT; at += step) {
        kp_span piece = kp_span_slice(input, at, at + step);
        while (read.kind != GW_READ_FAULT &&
               (read = gw_reader_next(reader, &piece)).kind != GW_READ_MORE) {
            assert(read.payload.size <= LIMIT);
            kp_buffer_format(out, "%d %u %zu:", read.kind, read.code, read.payload.size);
            kp_buffer_add(out, read.payload);
        }
    }
    gw_reader_destroy(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span input = {(const char *)data, size};
    for (int from_client = 0; from_client < 2; from_client++) {
        kp_buffer_auto whole = {0}, divided = {0};
        transcribe(input, from_client, size, &whole);
        transcribe(input, from_client, 1 + size % 23, &divided);
        require_equal(kp_buffer_span(&whole), kp_buffer_span(&divided));
    }
    gw_websocket_answer answer;
    if (gw_websocket_read_answer(input, "dGhlIHNhbXBsZSBub25jZQ==", "chat", &answer))
        assert(answer.rest.size < size && answer.status < 1000 &&
               (!answer.accepted || answer.status == 101));
    return 0;
}
