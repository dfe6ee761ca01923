/* The input is a Content-Type, a newline and a body. It must read the same whole and in pieces. */
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/doors/e2b/multipart.h"
#include "kernelproto/buffer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void transcribe(gw_multipart parser, kp_span body, size_t step, kp_buffer *out)
{
    kp_buffer_auto pending = {0};
    for (size_t at = 0; at < body.size; at += step) {
        kp_buffer_add(&pending, kp_span_slice(body, at, at + step));
        kp_span rest = kp_buffer_span(&pending), data;
        for (gw_part_event event; (event = gw_multipart_next(&parser, &rest, &data));) {
            if (event == GW_PART_DATA)
                kp_buffer_add(out, data);
            else
                kp_buffer_format(out, "<%d %s>", event,
                                 event == GW_PART_BEGIN ? parser.file_name : "");
            if (event == GW_PART_BAD)
                return;
        }
        assert(rest.size < GW_MAX_PART_HEAD);
        kp_buffer_drop(&pending, pending.size - rest.size);
    }
    kp_buffer_format(out, "%d", parser.state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *newline = size ? memchr(data, '\n', size) : NULL;
    if (!newline)
        return 0;
    size_t type_size = (size_t)(newline - data);
    char *type = strndup((const char *)data, type_size);
    gw_multipart parser;
    if (gw_multipart_begin(&parser, type)) {
        kp_span body = {(const char *)newline + 1, size - type_size - 1};
        kp_buffer_auto whole = {0};
        kp_buffer_auto pieces = {0};
        transcribe(parser, body, size, &whole);
        transcribe(parser, body, 1 + size % 13, &pieces);
        assert(whole.size == pieces.size && memcmp(whole.data, pieces.data, whole.size) == 0);
    }
    free(type);
    return 0;
}
