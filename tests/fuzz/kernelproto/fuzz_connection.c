#include "kernelproto/connection.h"
#include "tests/fuzz/kernelproto/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_connection first, second;
    if (size > KP_MAX_CONNECTION_FILE_BYTES / 4 ||
        kp_connection_parse((kp_span){(const char *)data, size}, &first))
        return 0;
    kp_buffer_auto written = {0};
    kp_connection_write(&first, "kernel", &written);
    require_strict(kp_buffer_span(&written));
    assert(!kp_connection_parse(kp_buffer_span(&written), &second));
    require_equal(kp_buffer_span(&first.key), kp_buffer_span(&second.key));
    for (kp_channel channel = KP_SHELL; channel < KP_CHANNELS; channel++) {
        char before[KP_ENDPOINT_SIZE], after[KP_ENDPOINT_SIZE];
        kp_connection_endpoint(&first, channel, before);
        kp_connection_endpoint(&second, channel, after);
        assert(!strcmp(before, after));
    }
    kp_connection_release(&first);
    kp_connection_release(&second);
    return 0;
}
