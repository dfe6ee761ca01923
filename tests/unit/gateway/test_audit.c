#include "tests/unit/gateway/storage.h"

#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "gateway/base/clock.h"
#include "gateway/base/fields.h"
#include "gateway/store/segments.h"
#include "sandbox/smallfile.h"

#define FIRST_FILE GW_AUDIT_FOLDER "/0000000000000001.jsonl"
#define MB ((int64_t)1 << 20)

static const gw_caller caller = {.tenant = "red", .token_id = "t1", .door = "http", .peer = "::1"};

static bool try_write(const char *event, const char *tenant, const char *session, kp_span code)
{
    gw_audit_entry entry = {event, &caller, tenant, session, code, json_pack("{si}", "n", 1)};
    return gw_audit_write(gateway.audit, &entry, &error);
}

static void write_some(size_t records, size_t code_bytes)
{
    kp_buffer_auto code = {0};
    kp_buffer_format(&code, "%*s", (int)code_bytes, "x");
    while (records--)
        assert_true(try_write("execute", NULL, "s1", kp_buffer_span(&code)));
}

static gw_audit_verdict verify(gw_chain known)
{
    gw_audit_verdict verdict;
    gw_loop_finish_work(gateway.loop);
    assert_true(gw_audit_verify(GW_AUDIT_FOLDER, &known, 1, &verdict, &error));
    return verdict;
}

#define assert_intact() assert_string_equal(verify(gw_audit_head(gateway.audit)).problem, "")
#define assert_broken(known, text) assert_non_null(strstr(verify(known).problem, text))

static void load(kp_buffer *out)
{
    gw_segment_auto reader = {0};
    assert_int_equal(gw_segment_open(&reader, GW_AUDIT_FOLDER, 1), 0);
    for (kp_span line; gw_segment_next(&reader, &line) > 0;)
        kp_buffer_add(out, (kp_span){line.data, line.size + 1});
}

static void save(const char *path, const char *mode, kp_span bytes)
{
    FILE *file = fopen(path, mode);
    assert_int_equal(fwrite(bytes.data, 1, bytes.size, file), bytes.size);
    assert_int_equal(fclose(file), 0);
}

static int64_t bytes_on_disk(void)
{
    gw_segments_auto segments = {0};
    int64_t bytes = 0;
    gw_loop_finish_work(gateway.loop);
    assert_int_equal(gw_segments_list(GW_AUDIT_FOLDER, &segments), 0);
    for (size_t i = 0; i < segments.count; i++)
        bytes += segments.items[i].bytes;
    return bytes;
}

static void code_stays_text_and_cannot_forge_a_record(void **state)
{
    (void)state;
    assert_true(try_write("execute", NULL, "s1", KP_SPAN("\"}\n{\"v\":1,\"seq\":2}\0\xff")));
    json_auto_t *records = search((gw_audit_query){0}, NULL);
    json_t *record = json_array_get(records, 0), *code = json_object_get(record, "code");
    kp_span repaired = KP_SPAN("\"}\n{\"v\":1,\"seq\":2}\0\xEF\xBF\xBD");
    assert_int_equal(json_array_size(records), 1);
    assert_int_equal(json_string_length(code), repaired.size);
    assert_memory_equal(json_string_value(code), repaired.data, repaired.size);
    assert_string_equal(sb_json_text(record, "token_id"), "t1");
    assert_intact();
}

static void a_record_outlives_a_killed_process(void **state)
{
    (void)state;
    write_some(1, 1);
    pid_t child = fork();
    if (!child) {
        write_some(3, 1);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    close_stores();
    open_stores();
    write_some(1, 1);
    assert_int_equal(count((gw_audit_query){0}), 5);
    assert_intact();
}

static void every_changed_byte_is_found(void **state)
{
    (void)state;
    write_some(3, 1);
    kp_buffer_auto file = {0};
    load(&file);
    for (size_t i = 0; i < file.size; i++) {
        file.data[i] ^= 1;
        save(FIRST_FILE, "r+", kp_buffer_span(&file));
        assert_string_not_equal(verify(gw_audit_head(gateway.audit)).problem, "");
        assert_in_range(count((gw_audit_query){0}), 1, 3);
        file.data[i] ^= 1;
    }
}

static void removed_records_are_found(void **state)
{
    (void)state;
    write_some(3, 1);
    kp_buffer_auto file = {0};
    load(&file);
    kp_span all = kp_buffer_span(&file);
    size_t line = all.size / 3;
    save(FIRST_FILE, "w", kp_span_slice(all, 0, line));
    assert_broken(gw_audit_head(gateway.audit), "ends at record 1, and it had reached 3");
    save(FIRST_FILE, "a", kp_span_slice(all, 2 * line, all.size));
    assert_broken(gw_chain_origin(), "Line 2 of 0000000000000001.jsonl is out of sequence");
    save(FIRST_FILE, "w", kp_span_slice(all, line, all.size));
    assert_broken(gw_chain_origin(), "not the record that the file is named for");
    assert_int_equal(rename(FIRST_FILE, GW_AUDIT_FOLDER "/0000000000000002.jsonl"), 0);
    assert_broken(gw_chain_origin(), "Records 1 to 1 are gone");
}

static void a_log_written_anew_differs_from_a_noted_head(void **state)
{
    (void)state;
    write_some(2, 1);
    gw_chain noted = gw_audit_head(gateway.audit);
    close_stores();
    assert_int_equal(unlink(FIRST_FILE), 0);
    open_stores();
    write_some(3, 2);
    assert_intact();
    assert_broken(noted, "written anew");
}

static void an_unfinished_line_is_cut_off_at_the_next_start(void **state)
{
    (void)state;
    write_some(1, 1);
    close_stores();
    save(FIRST_FILE, "a", KP_SPAN("{\"v\":1,\"seq\":2,\"ti"));
    open_stores();
    assert_int_equal(count((gw_audit_query){.event = "audit.repair"}), 1);
    close_stores();
    save(GW_AUDIT_FOLDER "/0000000000000003.jsonl", "w", KP_SPAN(""));
    open_stores();
    write_some(1, 1);
    assert_int_equal(verify(gw_chain_origin()).records, 3);
    assert_intact();
}

static void a_damaged_line_stays_and_the_log_goes_on(void **state)
{
    (void)state;
    write_some(1, 1);
    close_stores();
    save(FIRST_FILE, "a", KP_SPAN("\0\0\0\n"));
    open_stores();
    write_some(1, 1);
    assert_int_equal(count((gw_audit_query){0}), 2);
    assert_broken(gw_chain_origin(), "Line 2 of 0000000000000001.jsonl is not a record");
}

static void a_later_format_is_refused(void **state)
{
    (void)state;
    close_stores();
    kp_buffer_auto line = {0};
    gw_chain origin = gw_chain_origin();
    kp_buffer_add_text(&line, "{\"v\":2,\"seq\":1,\"time\":\"\",\"event\":\"\",\"tenant\":\"\","
                              "\"session\":null");
    gw_chain_seal(&origin, &line);
    save(FIRST_FILE, "w", kp_buffer_span(&line));
    assert_null(gw_audit_open(&gateway, &error));
    assert_non_null(strstr(error.message, "format 2"));
}

static void a_write_that_fails_halfway_leaves_nothing(void **state)
{
    (void)state;
    write_some(1, 1);
    int64_t before = bytes_on_disk();
    limit_files((rlim_t)before + 50);
    bool written = try_write("execute", NULL, NULL, KP_SPAN("lost"));
    limit_files(RLIM_INFINITY);
    assert_false(written);
    assert_int_equal(error.status, 503);
    assert_int_equal(bytes_on_disk(), before);
    write_some(1, 1);
    assert_int_equal(gw_audit_head(gateway.audit).seq, 2);
    assert_intact();
}

static void retention_bounds_the_size_and_keeps_the_chain(void **state)
{
    (void)state;
    config->audit_max_mb = 1;
    for (int round = 0; round < 4; round++) {
        write_some(70, 10000);
        assert_in_range(bytes_on_disk(), MB / 2, MB);
        assert_intact();
        close_stores();
        open_stores();
    }
    char path[PATH_MAX];
    int64_t first_seq = verify(gw_chain_origin()).first_seq;
    assert_true(first_seq > 100);
    gw_segment_path(GW_AUDIT_FOLDER, first_seq, path);
    assert_int_equal(unlink(path), 0);
    assert_broken(gw_chain_origin(), "retention did not take them");
}

static void old_records_expire_even_from_the_only_file(void **state)
{
    (void)state;
    write_some(5, 1);
    close_stores();
    assert_int_equal(utimes(FIRST_FILE, (struct timeval[2]){{1000, 0}, {1000, 0}}), 0);
    config->audit_max_age_s = 86400;
    open_stores();
    assert_intact();
    assert_int_equal(verify(gw_chain_origin()).first_seq, 6);
    assert_int_equal(count((gw_audit_query){.event = "execute"}), 0);
}

static void young_records_are_kept_at_the_price_of_refusing_more(void **state)
{
    (void)state;
    config->audit_max_mb = 1;
    config->audit_min_age_s = 86400;
    write_some(2, (size_t)MB / 2);
    assert_false(try_write("execute", NULL, NULL, KP_SPAN("1")));
    assert_non_null(strstr(error.message, "audit_min_age"));
    assert_int_equal(verify(gw_chain_origin()).first_seq, 1);
    config->audit_min_age_s = 1e-6;
    write_some(1, 1);
    assert_intact();
}

static void filters_combine_and_the_owner_always_holds(void **state)
{
    (void)state;
    assert_true(try_write("egress.allow", "red", "s1", KP_SPAN("")));
    assert_true(try_write("egress", "blue", "s2", KP_SPAN("\"tenant\":\"red\"")));
    int64_t between = gw_unix_us() + 1;
    while (gw_unix_us() <= between)
        continue;
    assert_true(try_write("egressive", "redder", NULL, KP_SPAN("")));
    assert_int_equal(count((gw_audit_query){.owner = "red"}), 1);
    assert_int_equal(count((gw_audit_query){.owner = "red", .tenant = "blue"}), 0);
    assert_int_equal(count((gw_audit_query){.owner = "red", .session = "s2"}), 0);
    assert_int_equal(count((gw_audit_query){.session = "s2"}), 1);
    assert_int_equal(count((gw_audit_query){.event = "egress"}), 2);
    assert_int_equal(count((gw_audit_query){.event = "egress.allow"}), 1);
    assert_int_equal(count((gw_audit_query){.since_unix_us = between}), 1);
    assert_int_equal(count((gw_audit_query){.until_unix_us = between}), 2);
}

static void pages_give_each_record_once_across_files(void **state)
{
    (void)state;
    config->audit_max_mb = 2;
    for (size_t i = 0; i < 600; i++)
        write_some(1, i % 97 ? i : 40000);
    int64_t next = 0, seen = 0;
    do {
        json_auto_t *page = search((gw_audit_query){.after = next, .limit = 6}, &next);
        assert_int_equal(json_array_size(page), 6);
        for (size_t i = 0; i < 6; i++)
            assert_int_equal(json_integer_value(json_object_get(json_array_get(page, i), "seq")),
                             ++seen);
    } while (next);
    assert_int_equal(seen, 600);
}

static void a_page_of_large_records_ends_early(void **state)
{
    (void)state;
    write_some(3, GW_AUDIT_PAGE_BYTES / 2);
    int64_t next;
    json_auto_t *page = search((gw_audit_query){0}, &next);
    assert_int_equal(json_array_size(page), 2);
    assert_int_equal(next, 2);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(code_stays_text_and_cannot_forge_a_record),
        TEST(a_record_outlives_a_killed_process),
        TEST(every_changed_byte_is_found),
        TEST(removed_records_are_found),
        TEST(a_log_written_anew_differs_from_a_noted_head),
        TEST(an_unfinished_line_is_cut_off_at_the_next_start),
        TEST(a_damaged_line_stays_and_the_log_goes_on),
        TEST(a_later_format_is_refused),
        TEST(a_write_that_fails_halfway_leaves_nothing),
        TEST(retention_bounds_the_size_and_keeps_the_chain),
        TEST(old_records_expire_even_from_the_only_file),
        TEST(young_records_are_kept_at_the_price_of_refusing_more),
        TEST(filters_combine_and_the_owner_always_holds),
        TEST(pages_give_each_record_once_across_files),
        TEST(a_page_of_large_records_ends_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
