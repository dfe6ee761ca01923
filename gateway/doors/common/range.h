/* The Range header (RFC 9110, section 14). */
#pragma once

#include <stdint.h>

#include "kernelproto/span.h"

typedef enum {
    GW_RANGE_WHOLE, /* Missing, malformed, in another unit, or several ranges: send it all. */
    GW_RANGE_PART,
    GW_RANGE_UNSATISFIABLE,
} gw_range_kind;

typedef struct {
    gw_range_kind kind;
    int64_t offset, size; /* Within the file. A part is never empty. */
} gw_range;

gw_range gw_range_parse(kp_span header, int64_t file_size);
