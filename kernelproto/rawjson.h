/* JSON handled as bytes. Kernels and clients emit what jansson refuses (huge integers, NUL in keys,
 * lone surrogates, deep nesting), and content must pass with its digits intact. Nothing here
 * recurses, and every function is safe on any bytes. A value is a span without outer whitespace. */
#pragma once

#include <stdint.h>

#include "kernelproto/buffer.h"

#define KP_JSON_MAX_DEPTH 10000

typedef enum {
    KP_JSON_INVALID,
    KP_JSON_NULL,
    KP_JSON_BOOLEAN,
    KP_JSON_NUMBER,
    KP_JSON_STRING,
    KP_JSON_ARRAY,
    KP_JSON_OBJECT,
} kp_json_type;

/* Validates one value and appends it as strict JSON: ill-formed UTF-8 and lone surrogate escapes
 * become U+FFFD, and NaN and the infinities become null. All else inside the value is unchanged.
 * Nesting past KP_JSON_MAX_DEPTH gives KP_TOO_LARGE. A failure appends nothing. */
kp_status kp_json_repair(kp_buffer *out, kp_span text);
/* Validates as kp_json_repair does, and copies nothing. `strict` says that no repair is needed. */
kp_status kp_json_check(kp_span text, bool *strict);
/* Where validation stops: the offset of the first byte that is wrong, or the end of the text. */
size_t kp_json_fault(kp_span text);
/* Without the whitespace at either end. */
kp_span kp_json_trim(kp_span text);

/* Judged by the first byte. */
kp_json_type kp_json_type_of(kp_span value);

/* The value of a member, or an empty span. The last of repeated names counts, as it does in Python
 * and JavaScript, and escapes in names are honoured. */
kp_span kp_json_get(kp_span object, const char *name);
/* As kp_json_get for each of `count` names, in one pass. */
void kp_json_pick(kp_span object, const char *const *names, size_t count, kp_span *values);

/* Steps through an object or array. Start with `*cursor` zero. `name`, which may be NULL, gets the
 * member's name as a JSON string, and is empty in an array. */
bool kp_json_next(kp_span container, size_t *cursor, kp_span *name, kp_span *value);

/* Whether the value is a string that decodes to `text`. */
bool kp_json_is(kp_span value, const char *text);
bool kp_json_is_true(kp_span value);
/* False for a fraction, an exponent, or a number outside int64_t. */
bool kp_json_read_integer(kp_span value, int64_t *out);
/* Appends a string's decoded text as valid UTF-8. False if the value is no string. */
bool kp_json_read_string(kp_buffer *out, kp_span value);
/* Reads a string into a C string of `size` bytes. False for another type, NUL, or too long a text,
 * and `out` is then "". */
bool kp_json_read_name(kp_span value, char *out, size_t size);

/* What stands between the quotes of a string, still escaped. Empty if the value is no string. */
kp_span kp_json_inside(kp_span value);
/* Decodes whole characters from the front of `inside`, while they fit in `room` and up to a closing
 * quote. Returns the bytes written. With a room of four or more, zero means the end. */
size_t kp_json_decode(kp_span *inside, char *out, size_t room);
/* The longest start of `inside` that has at most `size` bytes as it stands, splits no character or
 * escape, and stops before a closing quote. */
kp_span kp_json_head(kp_span inside, size_t size);

/* Appends any bytes as a quoted string, with ill-formed UTF-8 repaired. */
void kp_json_write_string(kp_buffer *out, kp_span text);
/* Appends strict JSON with every character past ASCII escaped, on a single line. */
void kp_json_write_ascii(kp_buffer *out, kp_span json);
/* Appends strict JSON on a single line. */
void kp_json_write_line(kp_buffer *out, kp_span json);
