/* Reading the JSON of a call. */
#include "gateway/doors/e2b/e2b.h"

bool gw_e2b_refuse(gw_error *error, const char *feature)
{
    return gw_fail(error, 501, "not_supported", "cellgate does not support %s. See docs/e2b.md.",
                   feature);
}

static bool asks_for_nothing(kp_span value)
{
    size_t cursor = 0;
    kp_span item;
    kp_json_type type = kp_json_type_of(value);
    if (type == KP_JSON_ARRAY || type == KP_JSON_OBJECT)
        return !kp_json_next(value, &cursor, NULL, &item);
    return !value.size || kp_span_is(value, "false");
}

bool gw_e2b_refuse_members(kp_span object, const char *const *names, gw_error *error)
{
    for (; *names; names++)
        if (!asks_for_nothing(gw_e2b_member(object, *names)))
            return gw_e2b_refuse(error, *names);
    return true;
}

bool gw_e2b_read_body(gw_request *request, kp_span *out, gw_error *error)
{
    return gw_request_json(request, out, error) &&
           (!out->size || kp_json_type_of(*out) == KP_JSON_OBJECT ||
            gw_fail(error, 400, "invalid_request", "Send the request as a JSON object."));
}

kp_span gw_e2b_member(kp_span object, const char *name)
{
    kp_span value = kp_json_get(object, name);
    return kp_json_type_of(value) == KP_JSON_NULL ? (kp_span){0} : value;
}

bool gw_e2b_read_env(kp_span object, const char *name, json_t *out, gw_error *error)
{
    kp_span value = gw_e2b_member(object, name);
    if (value.size && kp_json_type_of(value) != KP_JSON_OBJECT)
        return gw_fail(error, 400, "invalid_request", "\"%s\" must be an object.", name);
    return gw_field_env(value, name, out, error);
}
