#include "tests/unit/gateway/storage.h"

#include <errno.h>
#include <fcntl.h>

#include "gateway/store/logfile.h"

#define HEADER_BYTES 16

static bool gather(void *context, kp_serial *record)
{
    kp_buffer_format(context, "<%.*s>", (int)record->rest.size, record->rest.data);
    return true;
}

static void assert_records(const char *expected)
{
    kp_buffer_auto seen = {0};
    assert_int_equal(gw_logfile_read("log", gather, &seen), 0);
    assert_string_equal(kp_buffer_span(&seen).data, expected);
}

static gw_logfile with_two_records(void)
{
    gw_logfile file;
    assert_int_equal(gw_logfile_create(&file, "log"), 0);
    assert_int_equal(gw_logfile_append(&file, KP_SPAN("one")), 0);
    assert_int_equal(gw_logfile_append(&file, KP_SPAN("two")), 0);
    assert_records("<one><two>");
    return file;
}

static void a_record_that_is_cut_or_changed_ends_the_file(void **state)
{
    (void)state;
    assert_records("");
    for (off_t at = 0; at < (off_t)2 * (HEADER_BYTES + 3); at++) {
        const char *whole = at < HEADER_BYTES + 3 ? "" : "<one>";
        gw_logfile file = with_two_records();
        assert_int_equal(pwrite(file.fd, "\x7f", 1, at), 1);
        assert_records(whole);
        assert_int_equal(ftruncate(file.fd, at), 0);
        assert_records(whole);
        gw_logfile_close(&file);
    }
}

static void a_failed_append_leaves_room_for_the_next(void **state)
{
    (void)state;
    gw_logfile file = with_two_records();
    limit_files((rlim_t)file.size + HEADER_BYTES + 1);
    int result = gw_logfile_append(&file, KP_SPAN("lost"));
    limit_files(RLIM_INFINITY);
    assert_int_equal(result, -ENOSPC);
    assert_int_equal(gw_logfile_append(&file, KP_SPAN("three")), 0);
    assert_records("<one><two><three>");
    gw_logfile_close(&file);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_record_that_is_cut_or_changed_ends_the_file),
        TEST(a_failed_append_leaves_room_for_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
