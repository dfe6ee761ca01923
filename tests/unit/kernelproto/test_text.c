#include "kernelproto/clip.h"
#include "kernelproto/text.h"
#include "tests/unit/kernelproto/samples.h"

TEST(a_buffer_takes_its_limit_and_then_stays_failed)
{
    kp_buffer_auto buffer = {.limit = 300};
    kp_buffer_format(&buffer, "%299d", 1);
    kp_buffer_add_text(&buffer, "x");
    assert_int_equal(buffer.status, KP_OK);
    assert_int_equal(strlen(buffer.data), 300);
    kp_buffer_add_text(&buffer, "x");
    assert_int_equal(buffer.status, KP_TOO_LARGE);
    kp_buffer_drop(&buffer, 298);
    kp_buffer_add_text(&buffer, "y");
    assert_holds(&buffer, "1x");
    kp_buffer_release(&buffer);
    assert_false(kp_buffer_reserve(&buffer, SIZE_MAX));
}

TEST(take_past_the_end_consumes_nothing)
{
    for (size_t size = 0; size < 4; size++) {
        kp_span rest = {"ping", size}, taken;
        assert_false(kp_span_take(&rest, size + 1, &taken));
        assert_false(kp_span_take(&rest, SIZE_MAX, &taken));
        assert_int_equal(rest.size, size);
    }
}

/* The expected texts are those of Python's errors="replace". */
TEST(repair_replaces_each_maximal_subpart)
{
    static const char *const cases[][2] = {
        {"a\xC3", "a�"},
        {"\xC0\xAF", "��"},
        {"\xE0\x80\x80", "���"},
        {"\xED\xA0\x80", "���"},
        {"\xF0\x9F\x98z", "�z"},
        {"\xF4\x90\x80\x80", "����"},
        {"\xF4\x8F\xBF\xBF", "\xF4\x8F\xBF\xBF"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_buffer_auto out = {0};
        kp_text_repair(&out, exact_copy(kp_span_of(cases[i][0])));
        assert_holds(&out, cases[i][1]);
    }
}

TEST(no_cut_splits_a_character)
{
    kp_span text = KP_SPAN("aé€😀😀€éa");
    for (size_t size = 0; size <= text.size; size++) {
        kp_span head = kp_text_head(text, size), tail = kp_text_tail(text, size);
        assert_true(kp_text_is_utf8(head) && kp_text_is_utf8(tail));
        assert_in_range(size - head.size, 0, 3);
        assert_in_range(size - tail.size, 0, 3);
        assert_int_equal(kp_text_unfinished((kp_span){text.data, size}), size - head.size);
    }
}

TEST(colours_and_links_are_stripped)
{
    kp_buffer_auto out = {0};
    kp_text_strip_escapes(&out, KP_SPAN("\033[38;5;2ma\033]8;;url\033\\b\033]open\nc\033(Bd\033"));
    assert_holds(&out, "ab\ncd");
}

TEST(a_clip_keeps_both_ends_however_the_text_arrives)
{
    for (int round = 0; round < 2000; round++) {
        size_t limit = draw(60);
        kp_buffer_auto text = {0}, expected = {0}, out = {0};
        add_random_text(&text, draw(60));
        kp_span whole = kp_buffer_span(&text);
        kp_clip *clip = kp_clip_new(limit);
        for (size_t at = 0, step; at < whole.size; at += step)
            kp_clip_add(clip, kp_span_slice(whole, at, at + (step = draw(50))));
        assert_int_equal(kp_clip_truncated(clip), whole.size > limit);
        if (whole.size > limit) {
            kp_span head = kp_text_head(whole, limit - limit / 2);
            kp_span tail = kp_text_tail(whole, limit / 2);
            kp_buffer_add(&expected, head);
            kp_buffer_format(&expected, "\n[... %zu bytes omitted ...]\n",
                             whole.size - head.size - tail.size);
            whole = tail;
        }
        kp_buffer_add(&expected, whole);
        kp_clip_write(clip, &out);
        assert_holds(&out, expected.data);
        kp_clip_destroy(&clip);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_takes_its_limit_and_then_stays_failed),
        cmocka_unit_test(take_past_the_end_consumes_nothing),
        cmocka_unit_test(repair_replaces_each_maximal_subpart),
        cmocka_unit_test(no_cut_splits_a_character),
        cmocka_unit_test(colours_and_links_are_stripped),
        cmocka_unit_test(a_clip_keeps_both_ends_however_the_text_arrives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
