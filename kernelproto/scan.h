/* The inner loops of the text and JSON code, inline for speed. Private to this library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KP_REPLACEMENT 0xFFFDU
#define KP_REPLACEMENT_UTF8 "\xEF\xBF\xBD"
#define KP_MAX_ESCAPE_BYTES 12 /* A surrogate pair. */

/* The compiler maps these to SSE2 or NEON. Bytes past ASCII are negative. */
typedef signed char kp_lanes __attribute__((vector_size(16)));

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "lanes are counted from the low end");

/* The index of the first lane that is set, or 16. */
static inline size_t kp_first_lane(kp_lanes found)
{
    uint64_t halves[2];
    memcpy(halves, &found, sizeof halves);
    if (!(halves[0] | halves[1]))
        return sizeof found;
    return (size_t)(halves[0] ? __builtin_ctzll(halves[0]) : 64 + __builtin_ctzll(halves[1])) / 8;
}

/* How many bytes at the front are ASCII. */
static inline size_t kp_scan_ascii(const char *data, size_t size)
{
    size_t at = 0;
    for (kp_lanes lanes; size - at >= sizeof lanes; at += sizeof lanes) {
        memcpy(&lanes, data + at, sizeof lanes);
        size_t first = kp_first_lane(lanes < 0);
        if (first < sizeof lanes)
            return at + first;
    }
    while (at < size && (signed char)data[at] >= 0)
        at++;
    return at;
}

static inline bool kp_is_plain(char byte)
{
    return (signed char)byte >= ' ' && byte != '"' && byte != '\\';
}

/* How many bytes at the front are ASCII that stands for itself in a JSON string. */
static inline size_t kp_scan_plain(const char *data, size_t size)
{
    size_t at = 0;
    for (kp_lanes lanes; size - at >= sizeof lanes; at += sizeof lanes) {
        memcpy(&lanes, data + at, sizeof lanes);
        size_t first = kp_first_lane((lanes < ' ') | (lanes == '"') | (lanes == '\\'));
        if (first < sizeof lanes)
            return at + first;
    }
    while (at < size && kp_is_plain(data[at]))
        at++;
    return at;
}

static inline bool kp_is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

static inline bool kp_is_json_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

typedef enum {
    KP_CHAR_VALID,
    KP_CHAR_ILL_FORMED, /* Bad UTF-8, or a lone surrogate escape. */
    KP_CHAR_UNFINISHED, /* UTF-8 that is right so far, where the bytes end. */
    KP_CHAR_BAD_ESCAPE,
} kp_char_kind;

typedef struct {
    uint32_t code; /* U+FFFD unless valid. */
    uint16_t size; /* Never zero. */
    uint16_t kind;
} kp_char;

/* The first character of at least one byte of UTF-8. An ill-formed one covers its maximal subpart
 * (Unicode section 3.9), as in Python and browsers. */
static inline kp_char kp_scan_utf8(const char *data, size_t size)
{
    unsigned lead = (unsigned char)data[0];
    if (lead < 0x80)
        return (kp_char){lead, 1, KP_CHAR_VALID};
    if (lead < 0xC2 || lead > 0xF4)
        return (kp_char){KP_REPLACEMENT, 1, KP_CHAR_ILL_FORMED};
    uint16_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    /* The range of the second byte rules out overlong forms, surrogates and codes past U+10FFFF. */
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t code = lead & (0x7FU >> length);
    for (uint16_t at = 1; at < length; at++, low = 0x80, high = 0xBF) {
        if (at == size)
            return (kp_char){KP_REPLACEMENT, at, KP_CHAR_UNFINISHED};
        unsigned byte = (unsigned char)data[at];
        if (byte < low || byte > high)
            return (kp_char){KP_REPLACEMENT, at, KP_CHAR_ILL_FORMED};
        code = code << 6 | (byte & 0x3F);
    }
    return (kp_char){code, length, KP_CHAR_VALID};
}

/* The code unit of a \uXXXX at the front, or -1. */
static inline int32_t kp_scan_unit(const char *data, size_t size)
{
    if (size < 6 || data[0] != '\\' || data[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (size_t at = 2; at < 6; at++) {
        int byte = (unsigned char)data[at], lower = byte | 0x20;
        if (byte >= '0' && byte <= '9')
            unit = unit * 16 + (byte - '0');
        else if (lower >= 'a' && lower <= 'f')
            unit = unit * 16 + (lower - 'a' + 10);
        else
            return -1;
    }
    return unit;
}

/* The character that the JSON escape at the front stands for. */
static inline kp_char kp_scan_escape(const char *data, size_t size)
{
    static const unsigned char meaning[256] = {
        ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
    };
    if (size >= 2 && meaning[(unsigned char)data[1]])
        return (kp_char){meaning[(unsigned char)data[1]], 2, KP_CHAR_VALID};
    int32_t unit = kp_scan_unit(data, size);
    if (unit < 0)
        return (kp_char){KP_REPLACEMENT, 1, KP_CHAR_BAD_ESCAPE};
    if (unit < 0xD800 || unit > 0xDFFF)
        return (kp_char){(uint32_t)unit, 6, KP_CHAR_VALID};
    int32_t low = kp_scan_unit(data + 6, size - 6);
    if (unit > 0xDBFF || low < 0xDC00 || low > 0xDFFF)
        return (kp_char){KP_REPLACEMENT, 6, KP_CHAR_ILL_FORMED};
    uint32_t code = 0x10000 + ((uint32_t)(unit - 0xD800) << 10) + (uint32_t)(low - 0xDC00);
    return (kp_char){code, KP_MAX_ESCAPE_BYTES, KP_CHAR_VALID};
}

/* The first character of at least one byte inside a JSON string. */
static inline kp_char kp_scan_char(const char *data, size_t size)
{
    return data[0] == '\\' ? kp_scan_escape(data, size) : kp_scan_utf8(data, size);
}
