#include "kernelproto/text.h"

#include "kernelproto/scan.h"

#define ESC '\x1B'

size_t kp_text_valid_size(kp_span text)
{
    size_t at = 0;
    while (at < text.size) {
        if ((signed char)text.data[at] >= 0) {
            at += kp_scan_ascii(text.data + at, text.size - at);
            continue;
        }
        kp_char next = kp_scan_utf8(text.data + at, text.size - at);
        if (next.kind != KP_CHAR_VALID)
            break;
        at += next.size;
    }
    return at;
}

bool kp_text_is_utf8(kp_span text)
{
    return kp_text_valid_size(text) == text.size;
}

void kp_text_repair(kp_buffer *out, kp_span text)
{
    for (;;) {
        size_t valid = kp_text_valid_size(text);
        kp_buffer_add(out, kp_span_slice(text, 0, valid));
        if (valid == text.size || out->status)
            return;
        kp_buffer_add(out, KP_SPAN(KP_REPLACEMENT_UTF8));
        kp_char bad = kp_scan_utf8(text.data + valid, text.size - valid);
        text = kp_span_slice(text, valid + bad.size, text.size);
    }
}

size_t kp_text_unfinished(kp_span text)
{
    for (size_t size = 1; size <= 3 && size <= text.size; size++) {
        const char *start = text.data + text.size - size;
        if (!kp_is_continuation(*start))
            return kp_scan_utf8(start, size).kind == KP_CHAR_UNFINISHED ? size : 0;
    }
    return 0;
}

kp_span kp_text_head(kp_span text, size_t size)
{
    if (size < text.size && kp_is_continuation(text.data[size]))
        size -= kp_text_unfinished(kp_span_slice(text, 0, size));
    return kp_span_slice(text, 0, size);
}

kp_span kp_text_tail(kp_span text, size_t size)
{
    size_t start = size < text.size ? text.size - size : 0;
    size_t begun = kp_text_unfinished(kp_span_slice(text, 0, start));
    if (begun) {
        start -= begun;
        start += kp_scan_utf8(text.data + start, text.size - start).size;
    }
    return kp_span_slice(text, start, text.size);
}

static size_t skip_range(kp_span text, size_t at, char low, char high)
{
    while (at < text.size && text.data[at] >= low && text.data[at] <= high)
        at++;
    return at;
}

/* A control string ends at BEL, or at ST, which is an escape sequence itself. The end of the line
 * ends it too, so that an unterminated one cannot swallow the rest of the text. */
static size_t skip_control_string(kp_span text, size_t at)
{
    while (at < text.size && text.data[at] != ESC && text.data[at] != '\n')
        if (text.data[at++] == '\a')
            break;
    return at;
}

/* The end of the ECMA-48 sequence whose ESC stands just before `at`. */
static size_t skip_sequence(kp_span text, size_t at)
{
    if (at == text.size)
        return at;
    char kind = text.data[at];
    if (kind == ']' || kind == 'P' || kind == 'X' || kind == '^' || kind == '_')
        return skip_control_string(text, at + 1);
    at = kind == '[' ? skip_range(text, at + 1, ' ', '?') : skip_range(text, at, ' ', '/');
    return at < text.size && text.data[at] >= '0' && text.data[at] <= '~' ? at + 1 : at;
}

void kp_text_strip_escapes(kp_buffer *out, kp_span text)
{
    for (const char *escape; text.size && (escape = memchr(text.data, ESC, text.size));) {
        size_t at = (size_t)(escape - text.data);
        kp_buffer_add(out, kp_span_slice(text, 0, at));
        text = kp_span_slice(text, skip_sequence(text, at + 1), text.size);
    }
    kp_buffer_add(out, text);
}
