/* Whatever the header says, the range lies within the file. */
#include <assert.h>

#include "gateway/doors/common/range.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const int64_t file_sizes[] = {0, 1, 1000, INT64_MAX};
    for (size_t i = 0; i < sizeof file_sizes / sizeof *file_sizes; i++) {
        gw_range range = gw_range_parse((kp_span){(const char *)data, size}, file_sizes[i]);
        assert(range.offset >= 0 && range.size >= 0 && range.size <= file_sizes[i] - range.offset);
        assert(range.kind != GW_RANGE_PART || range.size > 0);
        assert(range.kind != GW_RANGE_WHOLE || range.size == file_sizes[i]);
    }
    return 0;
}
