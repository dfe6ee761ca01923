#include "gateway/base/lines.h"

#include <string.h>

static const struct {
    const char *bytes, *escape;
} separators[] = {
    {"\xc2\x85", "\\u0085"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};

#define SEPARATORS (sizeof separators / sizeof *separators)

/* The offset of the next one, or the size of the text. */
static size_t find(kp_span text, size_t from, const char *bytes)
{
    const char *found =
        from < text.size ? memmem(text.data + from, text.size - from, bytes, strlen(bytes)) : NULL;
    return found ? (size_t)(found - text.data) : text.size;
}

void gw_lines_escape(kp_buffer *out, kp_span json)
{
    size_t next[SEPARATORS];
    for (size_t i = 0; i < SEPARATORS; i++)
        next[i] = find(json, 0, separators[i].bytes);
    for (size_t at = 0;;) {
        size_t first = 0;
        for (size_t i = 1; i < SEPARATORS; i++)
            first = next[i] < next[first] ? i : first;
        kp_buffer_add(out, kp_span_slice(json, at, next[first]));
        if (next[first] == json.size)
            return;
        kp_buffer_add_text(out, separators[first].escape);
        at = next[first] + strlen(separators[first].bytes);
        next[first] = find(json, at, separators[first].bytes);
    }
}
