#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "gateway/net/http/syntax.h"

/* `expected` has each pair as [name=value]. */
static void assert_pairs(const kp_buffer *pairs, const char *expected)
{
    kp_buffer_auto text = {0};
    const char *name, *value;
    for (size_t cursor = 0; gw_pairs_next(pairs, &cursor, &name, &value);)
        kp_buffer_format(&text, "[%s=%s]", name, value);
    assert_string_equal(kp_buffer_span(&text).data, expected);
}

static void a_target_gives_its_raw_path_and_its_decoded_query(void **state)
{
    (void)state;
    static const struct {
        const char *target, *path, *query;
        bool valid;
    } cases[] = {
        {"", "", "", true},
        {"/a%2Fb+c?", "/a%2Fb+c", "", true},
        {"/?1712345678901", "/", "[1712345678901=]", true},
        {"/?a=1&&a=2=3&=x&b", "/", "[a=1][a=2=3][=x][b=]", true},
        {"/?a%26b=c+d%2B%c3%A9", "/", "[a&b=c d+\xC3\xA9]", true},
        {"/?a=%zz%4&b=%&c=%2500", "/", "[a=%zz%4][b=%][c=%00]", true},
        {"HTTP://host:1/a?b=/c", "/a", "[b=/c]", true},
        {"/a%00b?c=d", "/a", "", false},
        {"/a?c=%%00", "/a", "", false},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kp_buffer_auto path = {0};
        kp_buffer_auto query = {0};
        assert_int_equal(gw_target_split(cases[i].target, &path, &query), cases[i].valid);
        assert_string_equal(kp_buffer_span(&path).data, cases[i].path);
        assert_pairs(&query, cases[i].query);
    }
}

static void a_pattern_takes_whole_segments(void **state)
{
    (void)state;
    static const struct {
        const char *pattern, *path, *params; /* NULL: no match. */
    } cases[] = {
        {"/", "/", ""},
        {"/", "/a", NULL},
        {"/a", "/a/", ""},
        {"/a", "/a//", NULL},
        {"/a", "/ab", NULL},
        {"/a", "/%61", NULL},
        {"/a", "", NULL},
        {"/a/{id}", "/a/", NULL},
        {"/a/{id}", "/a/x/y", NULL},
        {"/a/{id}/b", "/a//b", NULL},
        {"/a/{id}/b", "/a/x%2Fy+z/b", "[id=x/y+z]"},
        {"/{id}/f/{path...}", "/1/f", "[id=1][path=]"},
        {"/{id}/f/{path...}", "/1/f/", "[id=1][path=]"},
        {"/{id}/f/{path...}", "/1/f/../a%20b/", "[id=1][path=../a b/]"},
        {"/{id}/f/{path...}", "/1/fx", NULL},
    };
    kp_buffer_auto params = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        bool matched = gw_pattern_match(cases[i].pattern, cases[i].path, &params);
        assert_int_equal(matched, cases[i].params != NULL);
        if (matched)
            assert_pairs(&params, cases[i].params);
    }
}

static void a_list_has_only_whole_items(void **state)
{
    (void)state;
    const char *list = " keep-alive ,,Text/Event-Stream ;q=0.9;x=close,\tUpgrade";
    assert_true(gw_list_has(list, KP_SPAN("keep-alive")));
    assert_true(gw_list_has(list, KP_SPAN("text/event-stream")));
    assert_true(gw_list_has(list, KP_SPAN("upgrade")));
    assert_false(gw_list_has(list, KP_SPAN("keep")));
    assert_false(gw_list_has(list, KP_SPAN("x=close")));
    assert_false(gw_list_has(list, KP_SPAN("")));
    assert_false(gw_list_has(NULL, KP_SPAN("upgrade")));
}

static void only_two_schemes_carry_a_token(void **state)
{
    (void)state;
    assert_string_equal(gw_authorization_token("Bearer abc"), "abc");
    assert_string_equal(gw_authorization_token("TOKEN \t abc"), "abc");
    const char *others[] = {NULL, "", "abc", "token", "token ", "Basic abc", "Bearerabc", " abc"};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        assert_null(gw_authorization_token(others[i]));
}

static void only_addresses_and_localhost_are_fixed_names(void **state)
{
    (void)state;
    const char *fixed[] = {"localhost", "LOCALHOST:8888", "a.localhost", "10.1.2.3:1", "[::1]:80"};
    const char *others[] = {
        "",      "localhost.example", "notlocalhost", "127.0.0.1.example:80", "[", ":80",
        "127.1", "localhost,example"};
    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++)
        assert_true(gw_host_is_fixed(gw_host_name(fixed[i])));
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        assert_false(gw_host_is_fixed(gw_host_name(others[i])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_target_gives_its_raw_path_and_its_decoded_query),
        cmocka_unit_test(a_pattern_takes_whole_segments),
        cmocka_unit_test(a_list_has_only_whole_items),
        cmocka_unit_test(only_two_schemes_carry_a_token),
        cmocka_unit_test(only_addresses_and_localhost_are_fixed_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
