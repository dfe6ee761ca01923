#include "gateway/net/egress/policy.h"

#include <string.h>

#include "kernelproto/text.h"

#define ADDRESS_BITS 128U
#define MAX_QUOTED_BYTES 300

typedef struct {
    enum { ANYTHING, SUBDOMAINS, NAME, NETWORK } kind;
    gw_host host;
    unsigned bits; /* Of a network. */
    uint16_t port; /* Zero for all. */
} rule;

static bool parse_place(kp_span text, rule *out)
{
    out->kind = ANYTHING;
    if (kp_span_is(text, "*"))
        return true;
    if (kp_span_is(kp_span_slice(text, 0, 2), "*.")) {
        out->kind = SUBDOMAINS;
        return gw_host_parse(kp_span_slice(text, 2, text.size), &out->host) &&
               !out->host.is_address;
    }
    const char *slash = memchr(text.data, '/', text.size);
    kp_span name = kp_span_slice(text, 0, slash ? (size_t)(slash - text.data) : text.size);
    if (!gw_host_parse(name, &out->host))
        return false;
    out->kind = out->host.is_address ? NETWORK : NAME;
    if (out->kind == NAME)
        return !slash;
    unsigned skipped = memchr(name.data, ':', name.size) ? 0 : GW_IPV4_OFFSET_BITS;
    unsigned bits = ADDRESS_BITS - skipped;
    if (slash && !gw_decimal_parse(kp_span_slice(text, name.size + 1, text.size), bits, &bits))
        return false;
    out->bits = skipped + bits;
    /* 010.0.0.1 is 8.0.0.1, which is not what its writer meant. */
    return !skipped || kp_span_is(name, out->host.name);
}

static bool parse(const json_t *value, rule *out)
{
    kp_span text = {json_string_value(value), json_string_length(value)}, place = text;
    if (!text.size)
        return false;
    *out = (rule){0};
    bool bare_ipv6 = text.data[0] != '[' &&
                     memchr(text.data, ':', text.size) != memrchr(text.data, ':', text.size);
    return (bare_ipv6 || gw_authority_split(text, &place, &out->port)) && parse_place(place, out);
}

static rule rule_for(const gw_host *host, uint16_t port)
{
    return (rule){host->is_address ? NETWORK : NAME, *host, ADDRESS_BITS, port};
}

static bool is_below(const char *name, const char *domain)
{
    size_t size = strlen(name), tail = strlen(domain);
    return size > tail && name[size - tail - 1] == '.' && !strcmp(name + size - tail, domain);
}

static bool covers(const rule *wide, const rule *narrow)
{
    if (wide->port && wide->port != narrow->port)
        return false;
    if (wide->kind == ANYTHING)
        return true;
    /* ::/0 is not all of IPv4 too. */
    if (wide->kind == NETWORK)
        return narrow->kind == NETWORK && narrow->bits >= wide->bits &&
               (wide->bits >= GW_IPV4_OFFSET_BITS || !gw_address_is_ipv4(&narrow->host.address)) &&
               gw_address_is_within(&narrow->host.address, &wide->host.address, wide->bits);
    if (narrow->kind != NAME && narrow->kind != SUBDOMAINS)
        return false;
    return (wide->kind == narrow->kind && !strcmp(wide->host.name, narrow->host.name)) ||
           (wide->kind == SUBDOMAINS && is_below(narrow->host.name, wide->host.name));
}

static bool policy_covers(const json_t *policy, const rule *narrow, bool count_anything)
{
    rule wide;
    for (size_t i = 0; i < json_array_size(policy); i++)
        if (parse(json_array_get(policy, i), &wide) && (count_anything || wide.kind != ANYTHING) &&
            covers(&wide, narrow))
            return true;
    return false;
}

bool gw_policy_check(const json_t *policy, gw_error *error)
{
    if ((policy && !json_is_array(policy)) || json_array_size(policy) > GW_MAX_RULES)
        return gw_fail(error, 400, "invalid_request", "\"allow\" must be a list of up to %d rules.",
                       GW_MAX_RULES);
    rule parsed;
    for (size_t i = 0; i < json_array_size(policy); i++) {
        const json_t *value = json_array_get(policy, i);
        kp_span text = kp_text_head(kp_span_of(json_string_value(value)), MAX_QUOTED_BYTES);
        if (!parse(value, &parsed))
            return gw_fail(error, 400, "invalid_request",
                           "\"%.*s\" in \"allow\" is not a rule. Write one as example.com, "
                           "*.example.com:443, 10.0.0.0/8 or [fd00::1]:80: in ASCII, with no "
                           "scheme or path.",
                           (int)text.size, text.size ? text.data : "");
    }
    return true;
}

bool gw_policy_narrows(const json_t *most, const json_t *wanted, gw_error *error)
{
    if (!gw_policy_check(wanted, error))
        return false;
    rule narrow;
    for (size_t i = 0; i < json_array_size(wanted); i++)
        if (!parse(json_array_get(wanted, i), &narrow) || !policy_covers(most, &narrow, true))
            return gw_fail(error, 403, "network_not_allowed",
                           "The template's network policy does not cover \"%s\", and a request can "
                           "only narrow it. The operator can add the rule to the template's "
                           "`allow`, or with `cellgate serve --allow`.",
                           json_string_value(json_array_get(wanted, i)));
    return true;
}

bool gw_policy_names(const json_t *policy, const char *host)
{
    gw_host parsed;
    if (!gw_host_parse(kp_span_of(host), &parsed))
        return false;
    rule wide;
    for (size_t i = 0; i < json_array_size(policy); i++) {
        if (!parse(json_array_get(policy, i), &wide) || wide.kind == ANYTHING)
            continue;
        rule narrow = rule_for(&parsed, wide.port);
        if (covers(&wide, &narrow))
            return true;
    }
    return false;
}

static bool both_cover(const gw_attempt *attempt, bool count_anything)
{
    rule host = rule_for(&attempt->host, attempt->port);
    return policy_covers(attempt->session_policy, &host, count_anything) &&
           policy_covers(attempt->template_policy, &host, count_anything);
}

bool gw_policy_allows_host(const gw_attempt *attempt)
{
    return both_cover(attempt, true);
}

bool gw_policy_allows_address(const gw_attempt *attempt, const gw_address *address, bool is_own)
{
    if (gw_address_is_public(address) && !is_own)
        return both_cover(attempt, true);
    /* Under "*" the sandbox picks the name, and with it the address. */
    if (!both_cover(attempt, false))
        return false;
    gw_host host = {.is_address = true, .address = *address};
    gw_address_format(address, host.name);
    rule exact = rule_for(&host, attempt->port);
    return policy_covers(attempt->template_policy, &exact, false) ||
           (!strcmp(attempt->host.name, "localhost") &&
            (!strcmp(host.name, "127.0.0.1") || !strcmp(host.name, "::1")));
}
