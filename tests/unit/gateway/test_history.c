#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gateway/base/loop.h"
#include "gateway/store/history.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

typedef struct {
    char folder[32];
    gw_gateway gateway;
    kp_buffer seen;
    int64_t omitted;
    size_t cells;
} fixture;

static void reopen(fixture *f)
{
    gw_history_destroy(&f->gateway.history);
    f->gateway.history = gw_history_open(&f->gateway, &(gw_error){0});
    assert_non_null(f->gateway.history);
}

static int set_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    assert_int_equal(chdir(mkdtemp(strcpy(f->folder, "/tmp/cellgate-history-XXXXXX"))), 0);
    f->gateway.loop = gw_loop_new();
    reopen(f);
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    gw_history_destroy(&f->gateway.history);
    gw_loop_destroy(&f->gateway.loop);
    SB_TREE_FD folder = open(f->folder, O_DIRECTORY);
    int result = sb_tree_empty(folder) || rmdir(f->folder);
    kp_buffer_release(&f->seen);
    free(f);
    return result;
}

static void add(fixture *f, const char *session, const char *id, size_t size)
{
    char *code = calloc(1, size + 1);
    gw_history_add(f->gateway.history, session, id, "http", (kp_span){code, size},
                   kp_span_of(session), false);
    free(code);
}

static void note_omitted(void *context, int64_t omitted)
{
    ((fixture *)context)->omitted = omitted;
}

static void note_cell(void *context, const gw_history_cell *cell)
{
    ((fixture *)context)->cells++;
    kp_buffer_add(&((fixture *)context)->seen, cell->id);
}

static void note_end(void *context, const gw_error *error)
{
    (void)context;
    assert_null(error);
}

static const char *ids_of(fixture *f, const char *session)
{
    static const gw_history_reader reader = {note_omitted, note_cell};
    kp_buffer_release(&f->seen);
    f->cells = 0;
    gw_history_read(f->gateway.history, session, &reader, note_end, f);
    gw_history_flush(f->gateway.history);
    return kp_buffer_span(&f->seen).data;
}

static void note_result(void *context, kp_span result)
{
    kp_buffer_format(&((fixture *)context)->seen, "<%.*s>", (int)result.size, result.data);
}

static void a_question_sees_all_before_it_and_only_its_own_session(void **state)
{
    fixture *f = *state;
    gw_history_find(f->gateway.history, "one", "a", note_result, f);
    add(f, "one", "a", 0);
    add(f, "two", "a", 0);
    gw_history_find(f->gateway.history, "one", "a", note_result, f);
    gw_history_find(f->gateway.history, "three", "a", note_result, f);
    gw_history_flush(f->gateway.history);
    assert_string_equal(f->seen.data, "<><one><>");
}

static void copies_go_their_own_ways_and_survive_a_restart(void **state)
{
    fixture *f = *state;
    add(f, "source", "a", 1);
    add(f, "copy", "replaced", 1);
    gw_history_copy(f->gateway.history, "source", "copy");
    add(f, "source", "b", 1);
    add(f, "copy", "c", 1);
    reopen(f);
    assert_string_equal(ids_of(f, "source"), "ab");
    gw_history_drop(f->gateway.history, "source");
    assert_string_equal(ids_of(f, "source"), "");
    assert_string_equal(ids_of(f, "copy"), "ac");
}

static void the_oldest_cell_goes_past_the_count(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < GW_HISTORY_MAX_CELLS; i++)
        add(f, "s", sb_path_of("%c%d", i ? 'b' : 'a', i).text, 0);
    assert_int_equal(ids_of(f, "s")[0], 'a');
    add(f, "s", "b", 0);
    assert_int_equal(ids_of(f, "s")[0], 'b');
    assert_true(f->cells == GW_HISTORY_MAX_CELLS && f->omitted == 1);
}

static void the_oldest_cell_goes_past_the_size_and_a_drop_frees_the_disk(void **state)
{
    fixture *f = *state;
    /* The id and the result have a byte each. */
    add(f, "s", "a", 0);
    add(f, "s", "b", GW_HISTORY_MAX_BYTES - 4);
    assert_string_equal(ids_of(f, "s"), "ab");
    add(f, "s", "c", 0);
    assert_string_equal(ids_of(f, "s"), "bc");
    gw_history_drop(f->gateway.history, "s");
    reopen(f);
    struct stat file;
    assert_int_equal(stat("history.db", &file), 0);
    assert_in_range(file.st_size, 1, 1 << 20);
}

static void changes_survive_a_kill_and_are_made_once(void **state)
{
    fixture *f = *state;
    gw_history_destroy(&f->gateway.history);
    if (fork() == 0) {
        f->gateway.loop = gw_loop_new();
        reopen(f);
        add(f, "source", "a", 1);
        add(f, "gone", "x", 1);
        gw_history_flush(f->gateway.history);
        gw_history_copy(f->gateway.history, "source", "copy");
        add(f, "source", "b", 1);
        gw_history_drop(f->gateway.history, "gone");
        raise(SIGKILL);
    }
    assert_true(wait(NULL) > 0);
    /* As if it had been killed again, before it could empty the log. */
    char *log = NULL;
    size_t size = 0;
    SB_TREE_FD folder = open(".", O_DIRECTORY);
    assert_int_equal(sb_tree_read(folder, "history.log.1", 4096, &log, &size), 0);
    for (int start = 0; start < 2; start++) {
        reopen(f);
        add(f, "source", "b", 1);
        assert_string_equal(ids_of(f, "source"), "ab");
        assert_string_equal(ids_of(f, "copy"), "a");
        assert_string_equal(ids_of(f, "gone"), "");
        assert_int_equal(sb_tree_write(folder, "history.log.1", log, size), 0);
    }
    free(log);
}

static void a_required_cell_is_kept_while_the_history_is_behind(void **state)
{
    fixture *f = *state;
    add(f, "flood", "a", GW_HISTORY_QUEUE_BYTES);
    assert_true(gw_history_is_behind(f->gateway.history));
    add(f, "s", "watched", 0);
    gw_history_add(f->gateway.history, "s", "required", "http", KP_SPAN(""), KP_SPAN(""), true);
    assert_string_equal(ids_of(f, "s"), "required");
    assert_int_equal(f->omitted, 1);
    assert_false(gw_history_is_behind(f->gateway.history));
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_question_sees_all_before_it_and_only_its_own_session),
        CASE(copies_go_their_own_ways_and_survive_a_restart),
        CASE(changes_survive_a_kill_and_are_made_once),
        CASE(a_required_cell_is_kept_while_the_history_is_behind),
        CASE(the_oldest_cell_goes_past_the_count),
        CASE(the_oldest_cell_goes_past_the_size_and_a_drop_frees_the_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
