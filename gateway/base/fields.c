#include "gateway/base/fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "kernelproto/text.h"

#define MAX_QUOTED_BYTES 100
#define MAX_NUMBER_BYTES 64
#define MAX_VARIABLE_NAME_BYTES 256

static bool refuse_unknown(kp_span name, const char *what, const gw_field *fields, gw_error *error)
{
    kp_buffer_auto known = {0};
    for (const gw_field *field = fields; field->name; field++)
        kp_buffer_format(&known, "%s%s", field == fields ? "" : ", ", field->name);
    kp_span quoted = kp_text_head(kp_json_inside(name), MAX_QUOTED_BYTES);
    return gw_fail(error, 400, "unknown_field", "There is no field \"%.*s\" in %s. It takes %s.",
                   (int)quoted.size, quoted.data, what, known.size ? known.data : "none");
}

bool gw_fields_read(kp_span object, const char *what, const gw_field *fields, gw_error *error)
{
    static const char *const type_names[] = {[KP_JSON_BOOLEAN] = "true or false",
                                             [KP_JSON_NUMBER] = "a number",
                                             [KP_JSON_STRING] = "a string",
                                             [KP_JSON_ARRAY] = "an array",
                                             [KP_JSON_OBJECT] = "an object"};
    if (object.size && kp_json_type_of(object) != KP_JSON_OBJECT)
        return gw_fail(error, 400, "invalid_request", "Send %s as a JSON object.", what);
    for (const gw_field *field = fields; field->name; field++)
        *field->value = (kp_span){0};
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(object, &cursor, &name, &value);) {
        const gw_field *field = fields;
        while (field->name && !kp_json_is(name, field->name))
            field++;
        if (!field->name)
            return refuse_unknown(name, what, fields, error);
        kp_json_type type = kp_json_type_of(value);
        if (type != KP_JSON_NULL && field->type != KP_JSON_INVALID && type != field->type)
            return gw_fail(error, 400, "invalid_request", "\"%s\" must be %s.", field->name,
                           type_names[field->type]);
        *field->value = type == KP_JSON_NULL ? (kp_span){0} : value;
    }
    for (const gw_field *field = fields; field->name; field++)
        if (field->required && !field->value->size)
            return gw_fail(error, 400, "invalid_request", "Add the field \"%s\" to %s.",
                           field->name, what);
    return true;
}

static double read_number(kp_span value)
{
    char digits[MAX_NUMBER_BYTES + 1] = "";
    if (kp_json_type_of(value) != KP_JSON_NUMBER || value.size > MAX_NUMBER_BYTES)
        return NAN;
    memcpy(digits, value.data, value.size);
    return strtod(digits, NULL);
}

bool gw_field_number(kp_span value, const char *name, double least, double most, double *out,
                     gw_error *error)
{
    if (!value.size)
        return true;
    double number = read_number(value);
    if (!(number >= least && number <= most))
        return gw_fail(error, 400, "invalid_request",
                       "\"%s\" must be a number from %.10g to %.10g.", name, least, most);
    *out = number;
    return true;
}

bool gw_field_integer(kp_span value, const char *name, int64_t least, int64_t most, int64_t *out,
                      gw_error *error)
{
    if (!value.size)
        return true;
    int64_t integer = 0;
    if (!kp_json_read_integer(value, &integer)) {
        /* JSON Schema counts 2.0 as an integer. */
        double number = read_number(value);
        integer = fabs(number) < 0x1p53 && number == floor(number) ? (int64_t)number : INT64_MIN;
    }
    if (integer == INT64_MIN || integer < least || integer > most)
        return gw_fail(error, 400, "invalid_request",
                       "\"%s\" must be a whole number from %lld to %lld.", name, (long long)least,
                       (long long)most);
    *out = integer;
    return true;
}

bool gw_field_text(kp_span value, const char *name, char *out, size_t size, gw_error *error)
{
    return !value.size || kp_json_read_name(value, out, size) ||
           gw_fail(error, 400, "invalid_request",
                   "\"%s\" must be a string of at most %zu bytes, without NUL.", name, size - 1);
}

bool gw_field_env(kp_span value, const char *name, json_t *out, gw_error *error)
{
    if (value.size > GW_MAX_ENV_BYTES)
        return gw_fail(error, 400, "invalid_request", "\"%s\" may hold at most %zu bytes.", name,
                       GW_MAX_ENV_BYTES);
    kp_span key, item;
    for (size_t cursor = 0; kp_json_next(value, &cursor, &key, &item);) {
        char variable[MAX_VARIABLE_NAME_BYTES];
        kp_buffer_auto text = {0};
        if (!kp_json_read_name(key, variable, sizeof variable) || !*variable ||
            strchr(variable, '='))
            return gw_fail(error, 400, "invalid_request",
                           "A name in \"%s\" must have 1 to %zu bytes, and no = or NUL.", name,
                           sizeof variable - 1);
        if (!kp_json_read_string(&text, item) || strlen(kp_buffer_span(&text).data) != text.size)
            return gw_fail(error, 400, "invalid_request",
                           "The value of %s in \"%s\" must be a string without NUL.", variable,
                           name);
        json_object_set_new(out, variable, gw_json_text(kp_buffer_span(&text)));
    }
    return true;
}

static int append(const char *data, size_t size, void *out)
{
    kp_buffer_add(out, (kp_span){data, size});
    return 0;
}

void gw_json_write(kp_buffer *out, const json_t *value)
{
    if (json_dump_callback(value ? value : json_null(), append, out,
                           JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) < 0)
        kp_buffer_fail(out, KP_BAD_JSON);
}

json_t *gw_json_text(kp_span text)
{
    kp_buffer_auto repaired = {0};
    kp_text_repair(&repaired, text);
    return gw_must(json_stringn(kp_buffer_span(&repaired).data, repaired.size));
}
