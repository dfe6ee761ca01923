#include "kernelproto/span.h"

#include <string.h>

kp_span kp_span_of(const char *text)
{
    return text ? (kp_span){text, strlen(text)} : KP_SPAN("");
}

bool kp_span_is(kp_span span, const char *text)
{
    kp_span other = kp_span_of(text);
    return span.size == other.size && (!span.size || !memcmp(span.data, other.data, span.size));
}

kp_span kp_span_slice(kp_span span, size_t start, size_t end)
{
    if (end > span.size)
        end = span.size;
    if (start > end)
        start = end;
    /* An empty span may have no pointer, and C allows no arithmetic on that. */
    return span.data ? (kp_span){span.data + start, end - start} : KP_SPAN("");
}

bool kp_span_take(kp_span *rest, size_t size, kp_span *out)
{
    if (size > rest->size)
        return false;
    kp_span taken = kp_span_slice(*rest, 0, size);
    *rest = kp_span_slice(*rest, size, rest->size);
    *out = taken;
    return true;
}
