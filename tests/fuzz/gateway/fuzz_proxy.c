/* Takes the input as the head of a request, as that of a response, and as two network rules on a
 * line each. Nothing is resolved or connected to. */
#include <assert.h>
#include <string.h>

#include "gateway/net/egress/heads.h"
#include "gateway/net/egress/policy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever came in, the other side sees one head. */
static void check_one_head(const kp_buffer *out)
{
    assert(!out->size || gw_head_size(kp_buffer_span(out), 0) == out->size);
}

static void check_head(kp_span head)
{
    gw_error error;
    gw_proxy_request request;
    kp_buffer_auto forward = {0}, response = {0};
    if (gw_head_read_request(head, &request, &forward, &error)) {
        /* The name that is audited and resolved is the host that was judged. */
        gw_host again;
        assert(gw_host_parse(kp_span_of(request.host.name), &again));
        assert(!strcmp(again.name, request.host.name));
        assert(again.is_address == request.host.is_address && request.port);
        assert(!memcmp(&again.address, &request.host.address, sizeof again.address));
    } else {
        kp_buffer_release(&forward);
        gw_head_write_refusal(&error, &response);
        assert(gw_head_size(kp_buffer_span(&response), 0));
        kp_buffer_release(&response);
    }
    check_one_head(&forward);
    if (gw_head_pass_response(head, &response))
        check_one_head(&response);
}

static json_t *policy_of(kp_span rule)
{
    return json_pack("[o]", json_stringn_nocheck(rule.data, rule.size));
}

static void check_rules(kp_span wide, kp_span narrow)
{
    gw_error error;
    json_auto_t *most = policy_of(wide), *wanted = policy_of(narrow);
    assert(gw_policy_narrows(most, most, &error) == gw_policy_check(most, &error));
    gw_attempt attempt = {.template_policy = wanted, .session_policy = wanted};
    kp_span host;
    if (!gw_policy_narrows(most, wanted, &error) ||
        !gw_authority_split(narrow, &host, &attempt.port) || !gw_host_parse(host, &attempt.host))
        return;
    assert(gw_policy_allows_host(&attempt));
    attempt.template_policy = most;
    assert(gw_policy_allows_host(&attempt));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span input = {(const char *)data, size};
    size_t head_size = gw_head_size(input, 0);
    if (head_size)
        check_head(kp_span_slice(input, 0, head_size));
    const char *end = size ? memchr(input.data, '\n', size) : NULL;
    if (end)
        check_rules(kp_span_slice(input, 0, (size_t)(end - input.data)),
                    kp_span_slice(input, (size_t)(end - input.data) + 1, size));
    return 0;
}
