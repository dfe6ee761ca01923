#include "gateway/net/http/request.h"

#include <string.h>

#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

gw_gateway *gw_request_gateway(const gw_request *request)
{
    return request->gateway;
}

void *gw_request_state(const gw_request *request)
{
    return request->door_state;
}

const gw_caller *gw_request_caller(const gw_request *request)
{
    return &request->caller;
}

int gw_request_socket(const gw_request *request)
{
    return request->connection ? request->connection->fd : -1;
}

const char *gw_request_method(const gw_request *request)
{
    return request->method;
}

const char *gw_request_path(const gw_request *request)
{
    return request->path;
}

const char *gw_request_base_path(const gw_request *request)
{
    return request->gateway->config->base_path;
}

const char *gw_request_param(const gw_request *request, const char *name)
{
    return gw_pairs_get(&request->params, name, strcmp);
}

const char *gw_request_query(const gw_request *request, const char *name)
{
    return gw_pairs_get(&request->query, name, strcmp);
}

bool gw_request_query_next(const gw_request *request, size_t *cursor, const char **name,
                           const char **value)
{
    return gw_pairs_next(&request->query, cursor, name, value);
}

bool gw_request_query_check(const gw_request *request, const char *const *names, gw_error *error)
{
    const char *key, *value;
    for (size_t cursor = 0; gw_request_query_next(request, &cursor, &key, &value);) {
        const char *const *name = names;
        while (*name && strcmp(*name, key) != 0)
            name++;
        if (*name)
            continue;
        kp_buffer_auto known = {0};
        for (name = names; *name; name++)
            kp_buffer_format(&known, "%s%s", name == names ? "" : ", ", *name);
        return gw_fail(error, 400, "unknown_field",
                       "There is no parameter \"%.100s\" in this query. It takes %s.", key,
                       known.size ? known.data : "none");
    }
    return true;
}

bool gw_request_query_integer(const gw_request *request, const char *name, int64_t least,
                              int64_t most, int64_t *out, gw_error *error)
{
    const char *text = gw_request_query(request, name);
    int64_t integer = 0;
    if (!text)
        return true;
    if (!kp_json_read_integer(kp_span_of(text), &integer) || integer < least || integer > most)
        return gw_fail(error, 400, "invalid_request",
                       "?%s= must be a whole number from %lld to %lld.", name, (long long)least,
                       (long long)most);
    *out = integer;
    return true;
}

const char *gw_request_header(const gw_request *request, const char *name)
{
    return gw_pairs_get(&request->headers, name, strcasecmp);
}

bool gw_request_header_has(const gw_request *request, const char *name, const char *item)
{
    const char *key, *value;
    for (size_t cursor = 0; gw_pairs_next(&request->headers, &cursor, &key, &value);)
        if (strcasecmp(key, name) == 0 && gw_list_has(value, kp_span_of(item)))
            return true;
    return false;
}

const char *gw_request_token(const gw_request *request)
{
    const char *token = gw_authorization_token(gw_request_header(request, "Authorization"));
    if (!token && request->door && request->door->token_in_query)
        return gw_request_query(request, "token");
    return token;
}

kp_span gw_request_body(const gw_request *request)
{
    return kp_buffer_span(&request->body);
}

bool gw_request_json(gw_request *request, kp_span *out, gw_error *error)
{
    kp_span body = gw_request_body(request);
    size_t start = strncmp(body.data, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    kp_span text = kp_span_slice(body, start, body.size), value = kp_json_trim(text);
    bool strict = true;
    kp_status status = value.size ? kp_json_check(value, &strict) : KP_OK;
    if (status == KP_TOO_LARGE)
        return gw_fail(error, 400, "invalid_json", "The body is nested more than %d levels deep.",
                       KP_JSON_MAX_DEPTH);
    if (status != KP_OK) {
        size_t fault = start + kp_json_fault(text);
        return gw_fail(error, 400, "invalid_json",
                       "The body is not JSON: it %s after %zu bytes. Check its quotes and commas.",
                       fault < body.size ? "goes wrong" : "ends too soon,", fault);
    }
    if (!strict && !request->repaired_body.size &&
        kp_json_repair(&request->repaired_body, value) != KP_OK)
        return gw_fail(error, 413, "too_large", "The body is too large to read. Send less.");
    *out = strict ? value : kp_buffer_span(&request->repaired_body);
    return true;
}

bool gw_request_fields(gw_request *request, const gw_field *fields)
{
    gw_error error;
    kp_span object = {0};
    if (gw_request_json(request, &object, &error) &&
        gw_fields_read(object, "the request", fields, &error))
        return true;
    gw_answer_error(request, &error);
    return false;
}

void gw_request_on_gone(gw_request *request, void (*gone)(void *context), void *context)
{
    request->on_gone = gone;
    request->gone_context = context;
    request->gone_told = false;
    if (request->gone)
        gw_timer_start(&request->notice, 0);
}

bool gw_request_is_gone(const gw_request *request)
{
    return request->gone;
}

void gw_request_add_header(gw_request *request, const char *name, const char *value)
{
    kp_buffer *headers = &request->answer_headers;
    size_t start = headers->size;
    gw_pairs_add(headers, name, value);
    for (size_t i = start; i < headers->size; i++) {
        unsigned char byte = (unsigned char)headers->data[i];
        if (byte && (byte < ' ' || byte == 0x7F))
            headers->data[i] = ' ';
    }
}
