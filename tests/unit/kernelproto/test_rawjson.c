#include <jansson.h>

#include "kernelproto/text.h"
#include "tests/unit/kernelproto/samples.h"

static json_t *load(kp_span text)
{
    return json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

TEST(what_python_writes_is_repaired_and_the_rest_is_untouched)
{
    static const char *const cases[][2] = {
        {" [NaN, -Infinity,Infinity] ", "[null, null,null]"},
        {"\"\\ud83d \\ude00\\ud83d\\ude00\"", "\"� �\\ud83d\\ude00\""},
        {"{\"\xFF\":\"\xE2\x82\"}", "{\"�\":\"�\"}"},
        {"[123456789012345678901234567890,1e999]", "[123456789012345678901234567890,1e999]"},
        {"{\"\\u0000\":\"NaN\"}", "{\"\\u0000\":\"NaN\"}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_buffer_auto out = {0};
        assert_int_equal(kp_json_repair(&out, kp_span_of(cases[i][0])), KP_OK);
        assert_holds(&out, cases[i][1]);
    }
}

TEST(broken_json_is_refused_and_appends_nothing)
{
    static const char *const cases[] = {
        "",    "{,}",   "[1,]", "{\"a\":1,}", "{\"a\"}", "{1:2}",     "[1}",      "01",
        "1.",  "-",     "1e",   "+1",         "tru",     "[NaN] x",   "\"\n\"",   "\"\\x\"",
        "'a'", "[1 2]", "-NaN", "{}{}",       "[NaN,]",  "\"\\u12\"", "{\"a\":}", "/* */ 1",
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_buffer_auto out = {0};
        kp_buffer_add_text(&out, "kept");
        assert_int_equal(kp_json_repair(&out, exact_copy(kp_span_of(cases[i]))), KP_BAD_JSON);
        assert_holds(&out, "kept");
    }
    assert_int_equal(kp_json_fault(KP_SPAN("  [1, x]")), 6);
}

TEST(nesting_stops_at_its_limit)
{
    for (size_t past = 0; past < 2; past++) {
        kp_buffer_auto text = {0};
        add_repeated(&text, "[", KP_JSON_MAX_DEPTH + past);
        add_repeated(&text, "]", KP_JSON_MAX_DEPTH + past);
        assert_int_equal(kp_json_check(kp_buffer_span(&text), &(bool){0}),
                         past ? KP_TOO_LARGE : KP_OK);
    }
}

TEST(every_truncation_is_refused)
{
    kp_span text = KP_SPAN("{\"a\\u00e9\":[1.5e-3,true,null,\"\\ud83d\\ude00€\\\\\"],\"b\":{}}");
    for (size_t size = 0; size < text.size; size++) {
        kp_span cut = exact_copy((kp_span){text.data, size});
        assert_int_equal(kp_json_check(cut, &(bool){0}), KP_BAD_JSON);
        assert_int_equal(kp_json_get(cut, "b").size, size == text.size - 1 ? 2 : 0);
    }
}

TEST(the_last_member_counts_however_its_name_is_spelled)
{
    kp_span object =
        KP_SPAN("{\"code\":1,\"x\":{\"code\":2},\"c\\u006fde\" : 3,\"code\\u0000\":4}");
    assert_span_equal(kp_json_get(object, "code"), KP_SPAN("3"));
    assert_int_equal(kp_json_get(object, "cod").size, 0);
    assert_int_equal(kp_json_get(KP_SPAN("[\"code\"]"), "code").size, 0);
}

TEST(integers_and_names_are_read_up_to_their_edges)
{
    int64_t number = 0;
    assert_true(kp_json_read_integer(KP_SPAN("9223372036854775807"), &number));
    assert_true(number == INT64_MAX);
    assert_true(kp_json_read_integer(KP_SPAN("-9223372036854775808"), &number));
    assert_true(number == INT64_MIN);
    static const char *const refused[] = {
        "9223372036854775808", "-9223372036854775809", "1.0", "1e2", "-", "", "\"1\""};
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_false(kp_json_read_integer(kp_span_of(refused[i]), &number));
    char name[4];
    assert_true(kp_json_read_name(KP_SPAN("\"a\\u00e9\""), name, sizeof name));
    assert_string_equal(name, "aé");
    assert_false(kp_json_read_name(KP_SPAN("\"ab\\u00e9\""), name, sizeof name));
    assert_false(kp_json_read_name(KP_SPAN("\"\\u0000\""), name, sizeof name));
    assert_string_equal(name, "");
}

/* Builds the value with our functions alone. */
static json_t *walk(kp_span value)
{
    kp_buffer_auto text = {0};
    kp_json_type type = kp_json_type_of(value);
    if (kp_json_read_string(&text, value))
        return json_stringn(kp_buffer_span(&text).data, text.size);
    if (type != KP_JSON_ARRAY && type != KP_JSON_OBJECT)
        return load(value);
    json_t *built = type == KP_JSON_ARRAY ? json_array() : json_object();
    kp_span name, member;
    for (size_t cursor = 0; kp_json_next(value, &cursor, &name, &member);) {
        kp_buffer_truncate(&text, 0);
        if (kp_json_read_string(&text, name))
            json_object_set_new(built, kp_buffer_span(&text).data, walk(member));
        else
            json_array_append_new(built, walk(member));
    }
    return built;
}

TEST(random_documents_mean_what_they_mean_to_jansson)
{
    for (int round = 0; round < 2000; round++) {
        kp_buffer_auto text = {0}, ascii = {0};
        add_random_json(&text, 4);
        kp_span json = exact_copy(kp_buffer_span(&text));
        bool strict = false;
        assert_int_equal(kp_json_check(json, &strict), KP_OK);
        assert_true(strict);
        kp_json_write_ascii(&ascii, json);
        for (size_t i = 0; i < ascii.size; i++)
            assert_true((ascii.data[i] & 0x80) == 0 && !strchr("\r\n", ascii.data[i]));
        json_auto_t *theirs = load(json), *ours = walk(json), *flat = walk(kp_buffer_span(&ascii));
        assert_true(json_equal(theirs, ours));
        assert_true(json_equal(theirs, flat));
    }
}

TEST(any_bytes_come_back_from_a_string_repaired)
{
    for (int round = 0; round < 300; round++) {
        kp_buffer_auto bytes = {0}, repaired = {0}, json = {0}, back = {0};
        add_repeated(&bytes, "x", draw(2) ? 4060 + draw(50) : 0);
        add_random_bytes(&bytes, draw(100));
        add_random_text(&bytes, draw(3000));
        kp_text_repair(&repaired, kp_buffer_span(&bytes));
        kp_json_write_string(&json, exact_copy(kp_buffer_span(&bytes)));
        assert_true(kp_json_read_string(&back, kp_buffer_span(&json)));
        assert_span_equal(kp_buffer_span(&back), kp_buffer_span(&repaired));
        json_auto_t *theirs = load(kp_buffer_span(&json));
        kp_span read = {json_string_value(theirs), json_string_length(theirs)};
        assert_span_equal(read, kp_buffer_span(&repaired));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_python_writes_is_repaired_and_the_rest_is_untouched),
        cmocka_unit_test(broken_json_is_refused_and_appends_nothing),
        cmocka_unit_test(nesting_stops_at_its_limit),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(the_last_member_counts_however_its_name_is_spelled),
        cmocka_unit_test(integers_and_names_are_read_up_to_their_edges),
        cmocka_unit_test(random_documents_mean_what_they_mean_to_jansson),
        cmocka_unit_test(any_bytes_come_back_from_a_string_repaired),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
