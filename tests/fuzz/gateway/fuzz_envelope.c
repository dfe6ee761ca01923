/* Each message that is taken is a strict JSON object, and survives being written again. */
#include <assert.h>
#include <string.h>

#include "gateway/doors/e2b/envelope.h"
#include "kernelproto/rawjson.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_buffer_auto message = {0};
    for (kp_span rest = {(const char *)data, size}; gw_envelope_take(&rest, &message);) {
        bool strict = false;
        assert(kp_json_check(kp_buffer_span(&message), &strict) == KP_OK && strict);
        assert(message.data[0] == '{');
        kp_buffer_auto wire = {0};
        kp_buffer_auto again = {0};
        gw_envelope_write(&wire, kp_buffer_span(&message), false);
        kp_span written = kp_buffer_span(&wire);
        assert(gw_envelope_take(&written, &again) && !written.size);
        assert(strcmp(again.data, message.data) == 0);
    }
    return 0;
}
