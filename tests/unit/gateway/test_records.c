#include "tests/unit/gateway/storage.h"

#include <sqlite3.h>
#include <sys/stat.h>

#include "gateway/base/fields.h"

static bool put(const char *kind, const char *id, const char *text)
{
    json_auto_t *record = json_pack("{ss}", "text", text);
    return gw_records_put(gateway.records, kind, id, record, &error);
}

static void assert_stored(const char *kind, const char *expected)
{
    json_auto_t *all = gw_records_load(gateway.records, kind, &error);
    kp_buffer_auto text = {0};
    gw_json_write(&text, all);
    assert_string_equal(text.data, expected);
}

static void change_file(const char *sql)
{
    sqlite3 *connection;
    close_stores();
    assert_int_equal(sqlite3_open("state.db", &connection), SQLITE_OK);
    assert_int_equal(sqlite3_exec(connection, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(connection);
}

static void records_come_back_by_kind_in_the_order_of_their_first_put(void **state)
{
    (void)state;
    assert_true(put("a", "2", "old") && put("b", "2", "other") && put("a", "1'; --", "x") &&
                put("a", "3", "gone") && put("a", "2", "new"));
    assert_true(gw_records_delete(gateway.records, "a", "3", &error));
    assert_true(gw_records_delete(gateway.records, "a", "never", &error));
    close_stores();
    open_stores();
    assert_stored("a", "{\"2\":{\"text\":\"new\"},\"1'; --\":{\"text\":\"x\"}}");
    assert_stored("c", "{}");
}

static void note_sync(void *synced, const gw_error *failure)
{
    *(bool *)synced = !failure;
}

static off_t log_bytes(void)
{
    struct stat facts;
    assert_int_equal(stat("state.db-wal", &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
    return facts.st_size;
}

static void many_writes_keep_the_log_small_and_lose_nothing(void **state)
{
    (void)state;
    char text[16];
    for (int i = 0; i <= 22000; i++) {
        snprintf(text, sizeof text, "%d", i);
        assert_true(put("a", "1", text));
        if (i == 20000) /* Without a pause, the writer does the checkpoints itself. */
            assert_in_range(log_bytes(), 1, 40 << 20);
        if (i > 20000)
            gw_loop_finish_work(gateway.loop);
    }
    bool synced = false;
    gw_records_sync(gateway.records, note_sync, &synced);
    gw_loop_finish_work(gateway.loop);
    assert_true(synced);
    assert_in_range(log_bytes(), 1, 4 << 20);
    close_stores();
    open_stores();
    assert_stored("a", "{\"1\":{\"text\":\"22000\"}}");
}

static void a_failed_write_changes_nothing_and_passes(void **state)
{
    (void)state;
    assert_true(put("a", "1", "kept"));
    limit_files(0);
    bool written = put("a", "1", "lost");
    limit_files(RLIM_INFINITY);
    assert_false(written);
    assert_stored("a", "{\"1\":{\"text\":\"kept\"}}");
    assert_true(put("a", "1", "later"));
}

static void a_damaged_record_is_named(void **state)
{
    (void)state;
    assert_true(put("session", "abc", "x"));
    change_file("UPDATE records SET body = '{'");
    open_stores();
    assert_null(gw_records_load(gateway.records, "session", &error));
    assert_non_null(strstr(error.message, "session abc"));
}

static void a_later_format_is_refused(void **state)
{
    (void)state;
    change_file("PRAGMA user_version = 99");
    assert_null(gw_records_open(&gateway, false, &error));
    assert_non_null(strstr(error.message, "format 99"));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(records_come_back_by_kind_in_the_order_of_their_first_put),
        TEST(many_writes_keep_the_log_small_and_lose_nothing),
        TEST(a_failed_write_changes_nothing_and_passes),
        TEST(a_damaged_record_is_named),
        TEST(a_later_format_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
