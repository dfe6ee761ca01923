/* Reads the members of a request's JSON object. Failures are 400s that name the field. */
#pragma once

#include <jansson.h>

#include "gateway/base/error.h"
#include "kernelproto/rawjson.h"

#define GW_MAX_ENV_BYTES ((size_t)128 << 10)

typedef struct {
    const char *name;
    kp_json_type type; /* KP_JSON_INVALID takes any. */
    kp_span *value;    /* Left empty if the member is missing or null. */
    bool required;
} gw_field;

/* `object` is strict JSON, or empty for {}. `fields` ends with a NULL name, and any other member is
 * an error. `what` names the object in messages, as in "the request". */
bool gw_fields_read(kp_span object, const char *what, const gw_field *fields, gw_error *error);

/* These take a value that gw_fields_read gave. An empty one leaves `out` as it is. */
bool gw_field_number(kp_span value, const char *name, double least, double most, double *out,
                     gw_error *error);
bool gw_field_integer(kp_span value, const char *name, int64_t least, int64_t most, int64_t *out,
                      gw_error *error);
/* A C string of fewer than `size` bytes. */
bool gw_field_text(kp_span value, const char *name, char *out, size_t size, gw_error *error);
/* Adds an object of environment variables to the object `out`. */
bool gw_field_env(kp_span value, const char *name, json_t *out, gw_error *error);

/* Appends a jansson value, on one line. NULL gives null. */
void gw_json_write(kp_buffer *out, const json_t *value);
/* A new string of any bytes, with ill-formed UTF-8 repaired. */
json_t *gw_json_text(kp_span text);
