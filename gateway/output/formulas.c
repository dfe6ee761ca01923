#include "gateway/output/formulas.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/output/budget.h"

/* Two hexadecimal digits follow it. */
#define PREFIX "cgmath"
#define SPELLED_BYTES (sizeof PREFIX - 1 + 2)
#define MAX_ENVIRONMENT_BYTES 32

static bool stands_at(kp_span text, size_t at, const char *part)
{
    return kp_span_is(kp_span_slice(text, at, at + strlen(part)), part);
}

/* Where `closing` is, or zero. A formula ends within its paragraph and holds no code. */
static size_t find_closing(kp_span text, size_t at, const char *closing)
{
    gw_budget_check_time();
    for (; at < text.size; at += text.data[at] == '\\' ? 2 : 1) {
        if (stands_at(text, at, closing))
            return at;
        if (text.data[at] == '`' || stands_at(text, at, "~~~") || stands_at(text, at, "\n\n"))
            break;
    }
    return 0;
}

/* The end of the environment that begins at `at`, or zero. */
static size_t find_environment(kp_span text, size_t at)
{
    size_t start = at + strlen("\\begin{");
    kp_span name = kp_span_slice(text, start, start + MAX_ENVIRONMENT_BYTES);
    const char *brace = memchr(name.data, '}', name.size);
    if (!brace)
        return 0;
    char closing[sizeof "\\end{}" + MAX_ENVIRONMENT_BYTES];
    snprintf(closing, sizeof closing, "\\end{%.*s}", (int)(brace - name.data), name.data);
    size_t found = find_closing(text, start, closing);
    return found ? found + strlen(closing) : 0;
}

/* What is hidden of a piece of the text lies between `start` and `end`. */
typedef struct {
    size_t start, end, next;
} piece;

static piece piece_at(kp_span text, size_t at)
{
    static const char *const delimiters[][2] = {
        {"$$", "$$"}, {"$", "$"}, {"\\\\(", "\\\\)"}, {"\\\\[", "\\\\]"}};
    size_t end = stands_at(text, at, "\\begin{") ? find_environment(text, at) : 0;
    if (end)
        return (piece){at, end, end};
    for (size_t i = 0; i < sizeof delimiters / sizeof *delimiters; i++) {
        size_t start = at + strlen(delimiters[i][0]);
        if (!stands_at(text, at, delimiters[i][0]) ||
            !(end = find_closing(text, start, delimiters[i][1])))
            continue;
        size_t next = end + strlen(delimiters[i][1]);
        bool is_price = !strcmp(delimiters[i][1], "$") && next < text.size &&
                        isdigit((unsigned char)text.data[next]);
        if (!is_price)
            return (piece){start, end, next};
    }
    return (piece){.next = at + (text.data[at] == '\\' && at + 1 < text.size ? 2 : 1)};
}

kp_span gw_formulas_hide(kp_span markdown)
{
    char *hidden = gw_budget_allocate(NULL, markdown.size * SPELLED_BYTES + 1);
    size_t size = 0;
    for (size_t at = 0; at < markdown.size;) {
        for (piece each = piece_at(markdown, at); at < each.next; at++) {
            unsigned char byte = (unsigned char)markdown.data[at];
            if (at >= each.start && at < each.end && ispunct(byte))
                size += (size_t)snprintf(hidden + size, SPELLED_BYTES + 1, PREFIX "%02x", byte);
            else
                hidden[size++] = (char)byte;
        }
    }
    return (kp_span){hidden, size};
}

void gw_formulas_restore(const char *html, kp_buffer *out)
{
    for (const char *found; (found = strstr(html, PREFIX));) {
        const char *digits = found + strlen(PREFIX);
        char byte = 0;
        if (isxdigit((unsigned char)digits[0]) && isxdigit((unsigned char)digits[1]))
            byte = (char)strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
        bool is_spelled = ispunct((unsigned char)byte);
        kp_buffer_add(out, (kp_span){html, (size_t)((is_spelled ? found : digits) - html)});
        if (is_spelled)
            kp_buffer_add_text(out, byte == '<'   ? "&lt;"
                                    : byte == '&' ? "&amp;"
                                                  : (char[]){byte, 0});
        html = is_spelled ? found + SPELLED_BYTES : digits;
    }
    kp_buffer_add_text(out, html);
}
