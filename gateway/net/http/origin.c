/* What browsers may do: the Host and Origin headers, and CORS. */
#include <string.h>

#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

#define PREFLIGHT_CACHE_S "600"

/* People copy an origin from the address bar, with a final slash. */
static kp_span origin_of(const char *entry)
{
    kp_span origin = kp_span_of(entry);
    origin.size -= origin.size && entry[origin.size - 1] == '/';
    return origin;
}

static bool names(const json_t *list, kp_span (*part)(const char *entry), kp_span item)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (list, i, entry) {
        kp_span name = part(json_string_value(entry));
        if (kp_span_is(name, "*") ||
            (name.size == item.size && strncasecmp(name.data, item.data, item.size) == 0))
            return true;
    }
    return false;
}

/* A page can point its own name at this machine, and is then of the same origin as the gateway. */
bool gw_origin_check_host(const gw_request *request, gw_error *error)
{
    const json_t *allowed = request->gateway->config->allow_hosts;
    const char *host = gw_request_header(request, "Host");
    if (!host || (!request->http->loopback && !json_array_size(allowed)))
        return true;
    kp_span name = gw_host_name(host);
    return gw_host_is_fixed(name) || names(allowed, gw_host_name, name) ||
           gw_fail(error, 403, "host_not_allowed",
                   "This gateway does not answer to the name \"%.*s\". Add it to allow_hosts.",
                   (int)kp_span_slice(name, 0, 200).size, name.data);
}

static bool is_allowed(const gw_request *request, const char *origin)
{
    return origin && names(request->gateway->config->allow_origin, origin_of, kp_span_of(origin));
}

bool gw_request_check_origin(const gw_request *request, gw_error *error)
{
    const char *origin = gw_request_header(request, "Origin");
    const char *host = gw_request_header(request, "Host");
    if (!origin || is_allowed(request, origin))
        return true;
    const char *separator = strstr(origin, "://");
    return (separator && host && strcasecmp(separator + 3, host) == 0) ||
           gw_fail(error, 403, "origin_not_allowed",
                   "Pages of %.200s may not use this gateway. Add that to allow_origin.", origin);
}

bool gw_origin_answer_preflight(gw_request *request)
{
    const char *method = gw_request_header(request, "Access-Control-Request-Method");
    if (strcmp(request->method, "OPTIONS") != 0 || !method || !gw_request_header(request, "Origin"))
        return false;
    gw_error error;
    if (!gw_request_check_origin(request, &error)) {
        gw_answer_error(request, &error);
        return true;
    }
    const char *headers = gw_request_header(request, "Access-Control-Request-Headers");
    gw_request_add_header(request, "Access-Control-Allow-Methods", method);
    gw_request_add_header(request, "Access-Control-Allow-Headers", headers ? headers : "");
    gw_request_add_header(request, "Access-Control-Max-Age", PREFLIGHT_CACHE_S);
    gw_answer_empty(request, 204);
    return true;
}

void gw_origin_add_headers(gw_request *request)
{
    const char *origin = gw_request_header(request, "Origin");
    if (json_array_size(request->gateway->config->allow_origin))
        gw_request_add_header(request, "Vary", "Origin");
    if (!is_allowed(request, origin))
        return;
    gw_request_add_header(request, "Access-Control-Allow-Origin", origin);
    gw_request_add_header(request, "Access-Control-Expose-Headers", "*");
}
