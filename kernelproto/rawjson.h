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
 * become U+FFFD, and NaN and the infinities become null. All else inside the value is unchanged. */
kp_status kp_json_repair(kp_buffer *out, kp_span text);

/* Judged by the first byte. */
kp_json_type kp_json_type_of(kp_span value);

/* The value of a member, or an empty span. The last of repeated names counts, as it does in Python
 * and JavaScript, and escapes in names are honoured. */
kp_span kp_json_get(kp_span object, const char *name);

/* Steps through an object or array. Start with `*cursor` zero. `name`, which may be NULL, gets the
 * member's name as a JSON string, and is empty in an array. */
bool kp_json_next(kp_span container, size_t *cursor, kp_span *name, kp_span *value);

/* Whether the value is a string that decodes to `text`. */
bool kp_json_is(kp_span value, const char *text);
bool kp_json_is_true(kp_span value);
bool kp_json_read_integer(kp_span value, int64_t *out);
/* Appends a string's decoded text as valid UTF-8. False if the value is no string. */
bool kp_json_read_string(kp_buffer *out, kp_span value);

/* Appends any bytes as a quoted string, with ill-formed UTF-8 repaired. */
void kp_json_write_string(kp_buffer *out, kp_span text);
/* Appends strict JSON with every character past ASCII escaped, on a single line. */
void kp_json_write_ascii(kp_buffer *out, kp_span json);
/* Appends strict JSON on a single line. */
void kp_json_write_line(kp_buffer *out, kp_span json);
