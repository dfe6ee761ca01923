/* Limits on requests, which the command line checks too. */
#pragma once

#include <stddef.h>

/* Of a template, a tenant or a mount: letters, digits, dots, dashes and underscores. */
#define GW_NAME_SIZE 64
#define GW_MAX_FORKS 100
#define GW_MAX_METADATA_BYTES ((size_t)64 << 10)
#define GW_MAX_SECONDS 315360000.0 /* Of any time in a request: ten years. */
#define GW_MAX_LINGER_S 604800
