/* Searches in a span, for the files of this folder. */
#pragma once

#include <string.h>

#include "kernelproto/span.h"

static inline bool gw_text_contains(kp_span text, const char *part)
{
    return text.size && memmem(text.data, text.size, part, strlen(part));
}

/* In any case. */
static inline bool gw_text_starts_with(kp_span text, const char *start)
{
    return text.size >= strlen(start) && !strncasecmp(text.data, start, strlen(start));
}
