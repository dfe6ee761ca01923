/* The proxy's decisions, on text alone. Nothing here resolves a name or opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "gateway/net/egress/heads.h"
#include "gateway/net/egress/policy.h"

#define EACH(item, ...)                                                                            \
    for (const char *const *item = (const char *[]){__VA_ARGS__, NULL}; *item; item++)

static gw_error error;

/* From rules with spaces between. */
static json_t *policy(const char *rules)
{
    json_t *list = json_array();
    for (size_t size; *rules; rules += size + (rules[size] == ' ')) {
        size = strcspn(rules, " ");
        json_array_append_new(list, json_stringn(rules, size));
    }
    return list;
}

typedef struct {
    const char *most, *wanted; /* No `wanted` means the same. */
    const char *target;        /* Of a CONNECT. */
    const char *resolved;      /* If the target is a name. */
    bool is_own;
} question;

static bool decide(question asked)
{
    char head[512];
    snprintf(head, sizeof head, "CONNECT %s HTTP/1.1\r\n\r\n", asked.target);
    gw_proxy_request request;
    if (!gw_head_read_request(kp_span_of(head), &request, NULL, &error))
        fail_msg("%s was not read", asked.target);
    json_auto_t *most = policy(asked.most),
                *wanted = policy(asked.wanted ? asked.wanted : asked.most);
    assert_true(gw_policy_check(most, &error) && gw_policy_check(wanted, &error));
    gw_attempt attempt = {most, wanted, request.host, request.port};
    gw_address address = request.host.address;
    assert_int_equal(request.host.is_address, !asked.resolved);
    assert_true(!asked.resolved || gw_address_parse(asked.resolved, &address));
    bool allowed = gw_policy_allows_address(&attempt, &address, asked.is_own);
    assert_true(!allowed || gw_policy_allows_host(&attempt));
    return allowed;
}

#define allows(...) decide((question){.most = __VA_ARGS__})

/* Checks one IPv4 address in every spelling that a resolver or a router would take. */
static void check_spellings(unsigned value, bool is_public)
{
    unsigned a = value >> 24, b = value >> 16 & 255, c = value >> 8 & 255, d = value & 255;
    unsigned high = value >> 16, low = value & 0xFFFF;
    char same[13][64], tunnelled[6][64], translated[64], rule[32];
    snprintf(rule, sizeof rule, "%u.%u.%u.%u", a, b, c, d);
    snprintf(same[0], 64, "%s:80", rule);
    snprintf(same[1], 64, "%s.:80", rule);
    snprintf(same[2], 64, "%u:80", value);
    snprintf(same[3], 64, "0X%X:80", value);
    snprintf(same[4], 64, "0%o:80", value);
    snprintf(same[5], 64, "%u.%u:80", a, value & 0xFFFFFF);
    snprintf(same[6], 64, "%u.%u.%u:80", a, b, low);
    snprintf(same[7], 64, "0%o.00%o.000%o.0%o:80", a, b, c, d);
    snprintf(same[8], 64, "0x%x.%u.0%o.0x000%x:080", a, b, c, d);
    snprintf(same[9], 64, "[::ffff:%s]:80", rule);
    snprintf(same[10], 64, "[::FFFF:%X:%X]:80", high, low);
    snprintf(same[11], 64, "[0:0:0:0:0:ffff:%s]:80", rule);
    snprintf(same[12], 64, "[0000:0000:0000:0000:0000:ffff:%04x:%04x]:80", high, low);
    for (size_t i = 0; i < 13; i++)
        if (allows("*", .target = same[i]) != is_public || !allows(rule, .target = same[i]))
            fail_msg("%s was misjudged", same[i]);
    snprintf(tunnelled[0], 64, "[::%s]:80", rule);
    snprintf(tunnelled[1], 64, "[::ffff:0:%s]:80", rule);
    snprintf(tunnelled[2], 64, "[2002:%x:%x::1]:80", high, low);
    snprintf(tunnelled[3], 64, "[2001:0:%x:%x::%x:%x]:80", high, low, high ^ 0xFFFF, low ^ 0xFFFF);
    snprintf(tunnelled[4], 64, "[64:ff9b:1::%s]:80", rule);
    snprintf(tunnelled[5], 64, "[fe80::5efe:%s]:80", rule);
    for (size_t i = 0; i < 6; i++)
        assert_false(allows("*", .target = tunnelled[i]));
    EACH (prefix, "64:ff9b::", "2a00:1::5efe:", "2a00:1::200:5efe:") {
        snprintf(translated, sizeof translated, "[%s%s]:80", *prefix, rule);
        assert_int_equal(allows("*", .target = translated), is_public);
    }
    assert_int_equal(allows("a.test", .target = "a.test:80", .resolved = rule), is_public);
}

static void special_ipv4_ranges_end_at_their_edges_in_every_spelling(void **state)
{
    (void)state;
    static const unsigned ranges[][2] = {
        {0x00000000, 0x00FFFFFF}, {0x0A000000, 0x0AFFFFFF}, {0x64400000, 0x647FFFFF},
        {0x7F000000, 0x7FFFFFFF}, {0xA83F8110, 0xA83F8110}, {0xA9FE0000, 0xA9FEFFFF},
        {0xAC100000, 0xAC1FFFFF}, {0xC0000000, 0xC00000FF}, {0xC0000200, 0xC00002FF},
        {0xC0586300, 0xC05863FF}, {0xC0A80000, 0xC0A8FFFF}, {0xC6120000, 0xC613FFFF},
        {0xC6336400, 0xC63364FF}, {0xCB007100, 0xCB0071FF}, {0xE0000000, 0xFFFFFFFF}};
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++) {
        unsigned first = ranges[i][0], last = ranges[i][1];
        check_spellings(first, false);
        check_spellings(first + (last - first) / 3 * 2, false);
        check_spellings(last, false);
        check_spellings(first - 1, first > 0);
        check_spellings(last + 1, last < 0xFFFFFFFF);
    }
}

static void only_global_ipv6_is_public(void **state)
{
    (void)state;
    EACH (target, "[::]:80", "[::1]:80", "[0:0:0:0:0:0:0:1]:80", "[0000::0001]:80",
          "[::0.0.0.1]:80", "[fe80::1]:80", "[FEBF::1]:80", "[fec0::1]:80", "[fc00::1]:80",
          "[fdff::254]:80", "[ff02::1]:80", "[100::1]:80", "[1fff::1]:80", "[4000::1]:80",
          "[2001:1ff::1]:80", "[2001:db8::1]:80", "[3fff:fff::1]:80")
        assert_false(allows("*", .target = *target));
    EACH (target, "[2000::1]:80", "[2001:200::1]:80", "[2001:db9::1]:80", "[2003::1]:80",
          "[3fff:1000::1]:80")
        assert_true(allows("*", .target = *target));
}

static void names_match_whole_labels_and_ports(void **state)
{
    (void)state;
    const char *rules = "Exact.test. *.wild.test ports.test:443";
    EACH (target, "exact.test:1", "EXACT.TEST.:80", "a.wild.test:80", "a.b.wild.test:80",
          "ports.test:443")
        assert_true(allows(rules, .target = *target, .resolved = "2000::1"));
    EACH (target, "a.exact.test:80", "xexact.test:80", "exact.test.evil.test:80", "wild.test:80",
          "evilwild.test:80", "ports.test:80")
        assert_false(allows(rules, .target = *target, .resolved = "2000::1"));
    assert_false(allows("", .target = "exact.test:80", .resolved = "2000::1"));
    assert_false(allows(rules, .target = "[2000::1]:80"));
}

static void a_private_address_needs_the_operators_word(void **state)
{
    (void)state;
    const char *named = "db.test 10.1.0.0/16:5432 *";
    assert_true(allows(named, "db.test", "db.test:5432", "10.1.2.3"));
    assert_false(allows(named, "db.test", "db.test:22", "10.1.2.3"));
    assert_false(allows(named, "db.test", "db.test:5432", "10.2.2.3"));
    assert_false(allows(named, "db.test", "10.1.2.3:5432"));
    assert_false(allows(named, "*", "10.1.2.3:5432"));
    assert_false(allows(named, "other.test", "other.test:5432", "10.1.2.3"));
    assert_false(allows("*", "127.0.0.1", "127.0.0.1:80"));
    assert_false(allows("*", "localhost", "localhost:80", "127.0.0.1"));
    assert_true(allows("localhost:80", NULL, "localhost:80", "::1"));
    assert_false(allows("localhost:80", NULL, "localhost:80", "10.0.0.1"));
    assert_false(allows("*.localhost", NULL, "a.localhost:80", "127.0.0.1"));
    assert_true(allows("[fd00::/9]:80", NULL, "[fd7f::1]:80"));
    assert_false(allows("fd00::/9", NULL, "[fd80::1]:80"));
    assert_false(allows("::/0", NULL, "127.0.0.1:80"));
}

static void the_gateways_own_public_address_counts_as_private(void **state)
{
    (void)state;
    assert_false(allows("*", NULL, "[2000::1]:80", .is_own = true));
    assert_false(allows("a.test", NULL, "a.test:80", "2000::1", true));
    assert_true(allows("a.test 2000::1", NULL, "a.test:80", "2000::1", true));
}

static void a_rule_that_the_operator_withdrew_no_longer_holds(void **state)
{
    (void)state;
    assert_false(allows("b.test", "a.test", "a.test:80", "2000::1"));
}

static unsigned narrowing(const char *most, const char *wanted)
{
    json_auto_t *wide = policy(most), *narrow = policy(wanted);
    return gw_policy_narrows(wide, narrow, &error) ? 200 : error.status;
}

static void a_request_can_only_narrow(void **state)
{
    (void)state;
    const char *most = "a.test *.b.test:443 10.0.0.0/8";
    EACH (wanted, "", most, "a.test:1", "x.b.test:443", "*.x.b.test:443", "10.1.0.0/16:80",
          "::ffff:10.0.0.1")
        assert_int_equal(narrowing(most, *wanted), 200);
    EACH (wanted, "*", "*:443", "*.test", "*.a.test", "b.test:443", "*.b.test", "x.b.test:80",
          "10.0.0.0/7", "11.0.0.1", "::/0", "a.test c.test")
        assert_int_equal(narrowing(most, *wanted), 403);
    assert_int_equal(narrowing("", "a.test"), 403);
}

static void malformed_rules_are_refused(void **state)
{
    (void)state;
    EACH (wanted, " ", "https://a.test", "a.test/path", "a.test/8", "a.test:", "a.test:0",
          "a.test:65536", "a..test", "*a.test", "a.*.test", "*.", "*.1.2.3.4", "u@a.test",
          "b\xc3\xbc.test", "010.0.0.1", "127.1", "1.2.3.256", "10.0.0.0/33", "10.0.0.0/",
          "::1/129", "[::1", "[a.test]", "fe80::1%eth0")
        assert_int_equal(narrowing("*", *wanted), 400);
    json_auto_t *odd = json_pack("[s%]", "a.test\0x", (size_t)8), *number = json_pack("[i]", 1);
    assert_false(gw_policy_check(odd, &error) || gw_policy_check(number, &error));
    json_auto_t *many = json_array();
    while (json_array_size(many) < GW_MAX_RULES)
        json_array_append_new(many, json_string("a.test"));
    assert_true(gw_policy_check(many, &error));
    json_array_append_new(many, json_string("a.test"));
    assert_false(gw_policy_check(many, &error));
}

static void a_request_goes_on_to_the_host_of_its_url_alone(void **state)
{
    (void)state;
    kp_span head =
        KP_SPAN("POST HTTP://good.test@Real.test:81?a=@b#c HTTP/1.1\nhost: other.test\r\n"
                "Proxy-Authorization: x\r\nconnection: keep-alive\r\n"
                "Content-Length: 2\r\n\r\n");
    for (size_t size = 0; size < head.size; size++) {
        assert_int_equal(gw_head_size(kp_span_slice(head, 0, size), 0), 0);
        assert_int_equal(gw_head_size(head, size), head.size);
    }
    gw_proxy_request request;
    kp_buffer_auto forward = {0};
    assert_true(gw_head_read_request(head, &request, &forward, &error) && request.has_body);
    assert_string_equal(request.host.name, "real.test");
    assert_int_equal(request.port, 81);
    assert_string_equal(forward.data, "POST /?a=@b HTTP/1.1\r\nHost: Real.test:81\r\n"
                                      "Content-Length: 2\r\nConnection: close\r\n\r\n");
}

static void doubtful_requests_are_refused(void **state)
{
    (void)state;
    EACH (start, "GET / HTTP/1.1", "GET https://a.test/ HTTP/1.1", "GET http:// HTTP/1.1",
          "GET http://a.test/ HTTP/2.0", "GET  http://a.test/ HTTP/1.1",
          "GET http://a.test/\r HTTP/1.1", "GET http://a%2etest/ HTTP/1.1",
          "GET http://a.test\\b/ HTTP/1.1", "GET http://a.test/ HTTP/1.1\r\nA: b\r\n c",
          "GET http://a.test/ HTTP/1.1\r\nHost : b", "GET http://a.test/ HTTP/1.1\r\nA: b\rHost: c",
          "CONNECT a.test HTTP/1.1", "CONNECT a.test:65616 HTTP/1.1", "CONNECT ::1:80 HTTP/1.1",
          "CONNECT [::1%25lo]:80 HTTP/1.1", "CONNECT 6425673729:80 HTTP/1.1",
          "CONNECT 0x17f000001:80 HTTP/1.1", "CONNECT 127.0.0.1..:80 HTTP/1.1",
          "CONNECT 127.0.0.09:80 HTTP/1.1", "CONNECT \xef\xbc\x91\x32\x37.0.0.1:80 HTTP/1.1", "") {
        kp_buffer_auto head = {0}, forward = {0};
        kp_buffer_format(&head, "%s\r\n\r\n", *start);
        if (gw_head_read_request(kp_buffer_span(&head), &(gw_proxy_request){0}, &forward, &error))
            fail_msg("%s was taken", *start);
    }
}

static void a_final_response_always_says_that_the_connection_closes(void **state)
{
    (void)state;
    kp_buffer_auto out = {0};
    assert_int_equal(gw_head_pass_response(KP_SPAN("HTTP/1.1 100 Continue\r\n\r\n"), &out), 100);
    assert_int_equal(
        gw_head_pass_response(KP_SPAN("HTTP/1.0 200\nConnection: keep-alive\nA: b\n\n"), &out),
        200);
    assert_int_equal(gw_head_pass_response(KP_SPAN("SSH-2.0-x\r\n\r\n"), &out), 0);
    assert_string_equal(out.data, "HTTP/1.1 100 Continue\r\n\r\n"
                                  "HTTP/1.0 200\r\nA: b\r\nConnection: close\r\n\r\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_ipv4_ranges_end_at_their_edges_in_every_spelling),
        cmocka_unit_test(only_global_ipv6_is_public),
        cmocka_unit_test(names_match_whole_labels_and_ports),
        cmocka_unit_test(a_private_address_needs_the_operators_word),
        cmocka_unit_test(the_gateways_own_public_address_counts_as_private),
        cmocka_unit_test(a_rule_that_the_operator_withdrew_no_longer_holds),
        cmocka_unit_test(a_request_can_only_narrow),
        cmocka_unit_test(malformed_rules_are_refused),
        cmocka_unit_test(a_request_goes_on_to_the_host_of_its_url_alone),
        cmocka_unit_test(doubtful_requests_are_refused),
        cmocka_unit_test(a_final_response_always_says_that_the_connection_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
