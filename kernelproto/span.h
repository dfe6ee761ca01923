#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Borrowed bytes. They have no terminator and may hold NUL. */
typedef struct {
    const char *data;
    size_t size;
} kp_span;

#define KP_SPAN(literal) ((kp_span){"" literal, sizeof(literal) - 1})

/* NULL gives the empty span. */
kp_span kp_span_of(const char *text);
bool kp_span_is(kp_span span, const char *text);
/* What lies from `start` up to `end`. Both are cut to the size of the span. */
kp_span kp_span_slice(kp_span span, size_t start, size_t end);
/* Moves `size` bytes from the front of `rest` to `out`. False, and no change, if too few remain. */
bool kp_span_take(kp_span *rest, size_t size, kp_span *out);
