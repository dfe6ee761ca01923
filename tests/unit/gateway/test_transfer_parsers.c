#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "gateway/doors/common/range.h"
#include "gateway/doors/e2b/envelope.h"
#include "gateway/doors/e2b/multipart.h"

static void ranges_follow_the_standard(void **state)
{
    (void)state;
    static const struct {
        const char *header;
        gw_range range;
    } cases[] = {
        {"bytes=0-0", {GW_RANGE_PART, 0, 1}},
        {"BYTES= 2-5 ", {GW_RANGE_PART, 2, 4}},
        {"bytes=9-", {GW_RANGE_PART, 9, 1}},
        {"bytes=3-99999999999999999999999", {GW_RANGE_PART, 3, 7}},
        {"bytes=-4", {GW_RANGE_PART, 6, 4}},
        {"bytes=-11", {GW_RANGE_PART, 0, 10}},
        {"bytes=10-", {GW_RANGE_UNSATISFIABLE, 0, 0}},
        {"bytes=99999999999999999999999-", {GW_RANGE_UNSATISFIABLE, 0, 0}},
        {"bytes=-0", {GW_RANGE_UNSATISFIABLE, 0, 0}},
        {"", {GW_RANGE_WHOLE, 0, 10}},
        {"bytes=-", {GW_RANGE_WHOLE, 0, 10}},
        {"bytes=5-2", {GW_RANGE_WHOLE, 0, 10}},
        {"bytes=0-1,4-5", {GW_RANGE_WHOLE, 0, 10}},
        {"lines=1-2", {GW_RANGE_WHOLE, 0, 10}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        gw_range range = gw_range_parse(kp_span_of(cases[i].header), 10);
        assert_int_equal(range.kind, cases[i].range.kind);
        assert_int_equal(range.offset, cases[i].range.offset);
        assert_int_equal(range.size, cases[i].range.size);
    }
    assert_int_equal(gw_range_parse(KP_SPAN("bytes=-5"), 0).kind, GW_RANGE_WHOLE);
    assert_int_equal(gw_range_parse(KP_SPAN("bytes=0-"), 0).kind, GW_RANGE_UNSATISFIABLE);
}

static void an_envelope_is_taken_whole_or_not_at_all(void **state)
{
    (void)state;
    kp_buffer_auto wire = {0};
    kp_buffer_auto message = {0};
    gw_envelope_write(&wire, KP_SPAN("{\"a\":1}"), false);
    assert_memory_equal(wire.data, "\0\0\0\0\7{\"a\":1}", 12);
    for (size_t size = 0; size < wire.size; size++)
        assert_false(gw_envelope_take(&(kp_span){wire.data, size}, &message));
    kp_span rest = kp_buffer_span(&wire);
    assert_true(gw_envelope_take(&rest, &message));
    assert_string_equal(message.data, "{\"a\":1}");
    assert_int_equal(rest.size, 0);

    kp_span bad[] = {KP_SPAN("\1\0\0\0\2{}"), KP_SPAN("\0\0\0\0\2[]"), KP_SPAN("\0\0\0\0\2{x"),
                     KP_SPAN("\0\xff\xff\xff\xff{}")};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_false(gw_envelope_take(&bad[i], &message));
}

/* Gives each part as <name>content. and ends with "whole", "short" or "bad". */
static void transcribe(kp_span body, size_t step, kp_buffer *out)
{
    gw_multipart parser;
    assert_true(
        gw_multipart_begin(&parser, "Multipart/Form-Data; charset=\"a;b\"; boundary=\"XY\""));
    size_t start = 0;
    for (size_t end = 0; end < body.size;) {
        end += step;
        kp_span rest = kp_span_slice(body, start, end), data;
        for (gw_part_event event; (event = gw_multipart_next(&parser, &rest, &data));) {
            if (event == GW_PART_BAD) {
                kp_buffer_add_text(out, "bad");
                return;
            }
            if (event == GW_PART_BEGIN)
                kp_buffer_format(out, "<%s>", parser.is_file ? parser.file_name : "field");
            else
                kp_buffer_add(out, event == GW_PART_DATA ? data : KP_SPAN("."));
        }
        start = (end < body.size ? end : body.size) - rest.size;
    }
    kp_buffer_add_text(out, parser.state == GW_PAST_END ? "whole" : "short");
}

#define FORM                                                                                       \
    "--XY\r\ncontent-disposition: form-data; name=\"filename=no\"; "                               \
    "filename=\"a/%22b%22;\\\\c\"\r\n"                                                             \
    "Content-Type: text/plain\r\n\r\none\r\n--X\r\n\r\n"                                           \
    "--XY \r\n\r\nfield\r\n"                                                                       \
    "--XY\r\nContent-Disposition: form-data; filename=plain\r\n\r\n\r\n--XY--"

static void a_form_reads_the_same_however_it_is_cut(void **state)
{
    (void)state;
    const kp_span bodies[] = {KP_SPAN(FORM), KP_SPAN("preamble\r\n" FORM "\r\nepilogue")};
    for (size_t i = 0; i < 2; i++) {
        for (size_t step = 1; step <= bodies[i].size; step++) {
            kp_buffer_auto text = {0};
            transcribe(bodies[i], step, &text);
            assert_string_equal(text.data,
                                "<a/\"b\";\\c>one\r\n--X\r\n.<field>field.<plain>.whole");
        }
    }
}

static void a_form_that_is_cut_short_is_never_whole(void **state)
{
    (void)state;
    for (size_t size = 0; size < sizeof FORM - 1; size++) {
        kp_buffer_auto text = {0};
        transcribe((kp_span){FORM, size}, 7, &text);
        assert_string_equal(text.data + text.size - 5, "short");
    }
}

static void heads_and_boundaries_have_their_limits(void **state)
{
    (void)state;
    for (int size = GW_MAX_PART_HEAD; size <= GW_MAX_PART_HEAD + 1; size++) {
        kp_buffer_auto body = {0};
        kp_buffer_auto text = {0};
        kp_buffer_format(&body, "--XY\r\n%0*d\r\n\r\n\r\n--XY--", size - 6, 0);
        transcribe(kp_buffer_span(&body), 1000, &text);
        assert_string_equal(text.data, size == GW_MAX_PART_HEAD ? "<field>.whole" : "bad");
    }
    gw_multipart parser;
    char type[200];
    for (int size = GW_MAX_BOUNDARY; size <= GW_MAX_BOUNDARY + 1; size++) {
        snprintf(type, sizeof type, "multipart/form-data; boundary=%0*d", size, 0);
        assert_int_equal(gw_multipart_begin(&parser, type), size == GW_MAX_BOUNDARY);
    }
    assert_false(gw_multipart_begin(&parser, "multipart/form-data"));
    assert_false(gw_multipart_begin(&parser, "text/plain; boundary=a"));
    assert_false(gw_multipart_begin(&parser, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_follow_the_standard),
        cmocka_unit_test(an_envelope_is_taken_whole_or_not_at_all),
        cmocka_unit_test(a_form_reads_the_same_however_it_is_cut),
        cmocka_unit_test(a_form_that_is_cut_short_is_never_whole),
        cmocka_unit_test(heads_and_boundaries_have_their_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
