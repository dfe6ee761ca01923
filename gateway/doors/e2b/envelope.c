#include "gateway/doors/e2b/envelope.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>

#include "kernelproto/rawjson.h"

#define HEAD_BYTES 5
#define END_OF_STREAM 2

bool gw_envelope_take(kp_span *rest, kp_buffer *out)
{
    kp_span head, message;
    uint32_t size;
    if (!kp_span_take(rest, HEAD_BYTES, &head) || head.data[0] != 0)
        return false;
    memcpy(&size, head.data + 1, sizeof size);
    if (!kp_span_take(rest, be32toh(size), &message))
        return false;
    message = kp_json_trim(message);
    kp_buffer_truncate(out, 0);
    return kp_json_type_of(message) == KP_JSON_OBJECT && kp_json_repair(out, message) == KP_OK;
}

void gw_envelope_write(kp_buffer *out, kp_span message, bool last)
{
    char head[HEAD_BYTES] = {last ? END_OF_STREAM : 0};
    uint32_t size = htobe32((uint32_t)message.size);
    memcpy(head + 1, &size, sizeof size);
    if (message.size > UINT32_MAX)
        kp_buffer_fail(out, KP_TOO_LARGE);
    kp_buffer_add(out, (kp_span){head, sizeof head});
    kp_buffer_add(out, message);
}
