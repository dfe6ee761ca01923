#include <stdio.h>

#include "kernelproto/collector.h"

#include "tests/unit/kernelproto/samples.h"

#define collector_auto __attribute__((cleanup(kp_collector_destroy))) kp_collector

static const kp_collector_limits roomy = {1 << 20, 1 << 20, 1000};

/* The JSON of these tests is written with single quotes. */
static const char *quoted(const char *text)
{
    static char json[1 << 16];
    for (size_t i = 0; (json[i] = text[i] == '\'' ? '"' : text[i]);)
        i++;
    return json;
}

__attribute__((format(printf, 3, 4))) static void add(kp_collector *collector, const char *type,
                                                      const char *format, ...)
{
    char content[1 << 15];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(content, sizeof content, format, arguments);
    va_end(arguments);
    kp_message_auto *message =
        make_message(strstr(type, "_reply") ? KP_SHELL : KP_IOPUB, type, quoted(content));
    kp_collector_add(collector, message);
}

/* Lasts until the next call. */
static const char *member(const kp_collector *collector, const char *name)
{
    static kp_buffer result;
    kp_buffer_release(&result);
    kp_buffer_add_text(&result, "{");
    kp_collector_write_members(collector, &result);
    kp_buffer_add_text(&result, "}");
    bool strict = false;
    assert_int_equal(kp_json_check(kp_buffer_span(&result), &strict), KP_OK);
    assert_true(strict);
    kp_span value = kp_json_get(kp_buffer_span(&result), name);
    result.data[value.data + value.size - result.data] = '\0';
    return value.data;
}

#define assert_member(collector, name, json)                                                       \
    assert_string_equal(member(collector, name), quoted(json))

TEST(a_cell_becomes_its_result)
{
    collector_auto *cell = kp_collector_new(&roomy);
    add(cell, "status", "{'execution_state':'busy'}");
    add(cell, "stream", "{'name':'stdout','text':'a'}");
    add(cell, "stream", "{'name':'stdout','text':'b'}");
    add(cell, "stream", "{'name':'stderr','text':'c'}");
    add(cell, "stream", "{'name':'stdout','text':7}");
    add(cell, "execute_result", "{'data':{'text/plain':'42'},'execution_count':3,'transient':{}}");
    add(cell, "execute_reply", "{'status':'ok','execution_count':3}");
    kp_progress progress = kp_collector_progress(cell);
    assert_true(progress.busy && progress.replied && !progress.idle && !progress.failed);
    assert_member(cell, "stdout", "'ab'");
    assert_member(cell, "result", "'42'");
    assert_member(cell, "error", "null");
    assert_member(cell, "outputs",
                  "[{'output_type':'stream','name':'stdout','text':'ab'},"
                  "{'output_type':'stream','name':'stderr','text':'c'},"
                  "{'output_type':'execute_result','execution_count':3,"
                  "'data':{'text/plain':'42'},'metadata':{}}]");
}

TEST(the_reply_decides_the_error_unless_the_caller_does)
{
    collector_auto *cell = kp_collector_new(&roomy);
    add(cell, "error", "{'ename':'E','evalue':'v','traceback':['\\u001b[31ma','b']}");
    assert_member(cell, "error", "{'ename':'E','evalue':'v','traceback':'a\\nb'}");
    add(cell, "execute_reply", "{'status':'ok'}");
    assert_member(cell, "error", "null");
    kp_collector_set_error(cell, "Timeout", "late");
    add(cell, "execute_reply", "{'status':'error','ename':'E','evalue':'','traceback':[]}");
    assert_member(cell, "error", "{'ename':'Timeout','evalue':'late','traceback':''}");
}

TEST(clearing_can_wait_and_leaves_stdout_whole)
{
    collector_auto *cell = kp_collector_new(&roomy);
    add(cell, "stream", "{'name':'stdout','text':'a'}");
    add(cell, "clear_output", "{'wait':true}");
    assert_member(cell, "outputs", "[{'output_type':'stream','name':'stdout','text':'a'}]");
    add(cell, "stream", "{'name':'stdout','text':'b'}");
    assert_member(cell, "outputs", "[{'output_type':'stream','name':'stdout','text':'b'}]");
    add(cell, "clear_output", "{'wait':false}");
    assert_member(cell, "outputs", "[]");
    assert_member(cell, "stdout", "'ab'");
}

TEST(an_update_reaches_every_output_with_its_id)
{
    collector_auto *cell = kp_collector_new(&roomy);
    add(cell, "display_data", "{'data':{'n':1},'transient':{'display_id':'a'}}");
    add(cell, "display_data", "{'data':{'n':2},'transient':{'display_id':'b'}}");
    add(cell, "display_data", "{'data':{'n':3},'transient':{'display_id':'a'}}");
    add(cell, "update_display_data", "{'data':{'n':4},'transient':{'display_id':'\\u0061'}}");
    add(cell, "update_display_data", "{'data':{'n':5},'transient':{'display_id':'c'}}");
    assert_member(cell, "outputs",
                  "[{'output_type':'display_data','data':{'n':4},'metadata':{}},"
                  "{'output_type':'display_data','data':{'n':2},'metadata':{}},"
                  "{'output_type':'display_data','data':{'n':4},'metadata':{}}]");
}

TEST(streams_and_the_count_of_outputs_stop_at_their_limits)
{
    collector_auto *text = kp_collector_new(&(kp_collector_limits){4, 1000, 2});
    add(text, "stream", "{'name':'stdout','text':'abcd'}");
    assert_member(text, "truncated", "false");
    add(text, "stream", "{'name':'stdout','text':'e'}");
    assert_member(text, "truncated", "true");
    assert_member(text, "stdout", "'ab\\n[... 1 bytes omitted ...]\\nde'");
    collector_auto *cell = kp_collector_new(&(kp_collector_limits){4, 1000, 2});
    for (int i = 0; i < 3; i++) {
        assert_member(cell, "truncated", "false");
        add(cell, "display_data", "{'data':{'n':%d}}", i);
    }
    assert_member(cell, "truncated", "true");
    assert_member(cell, "outputs",
                  "[{'output_type':'display_data','data':{'n':0},'metadata':{}},"
                  "{'output_type':'display_data','data':{'n':2},'metadata':{}}]");
}

TEST(a_result_that_is_too_large_keeps_its_ends)
{
    for (size_t limit = 2000; limit > 1000; limit -= 500) {
        collector_auto *cell = kp_collector_new(&(kp_collector_limits){10, limit, 10});
        add(cell, "execute_result", "{'data':{'text/plain':'<%1500s'}}", ">");
        const char *result = member(cell, "result");
        assert_true(!strncmp(result, "\"<", 2) && strstr(result, ">\""));
        assert_int_equal(strstr(result, "omitted") != NULL, limit == 1500);
        assert_int_equal(kp_collector_progress(cell).truncated, limit == 1500);
    }
}

TEST(memory_stays_bounded_under_a_random_flood)
{
    static const char *const types[] = {"display_data", "update_display_data", "execute_result"};
    collector_auto *cell = kp_collector_new(&(kp_collector_limits){2000, 8000, 20});
    for (int round = 0; round < 5000; round++) {
        int size = (int)draw(draw(20) ? 500 : 20000);
        if (!draw(100))
            add(cell, "clear_output", "{'wait':%zu}", draw(2));
        else if (draw(2))
            add(cell, "stream", "{'name':'%s','text':'%*s'}", draw(2) ? "stdout" : "stderr", size,
                "€");
        else
            add(cell, types[draw(3)],
                "{'data':{'text/plain':'%*s'},'transient':{'display_id':%zu}}", size, "€", draw(5));
        assert_in_range(kp_collector_size(cell), 0, 50000);
        assert_in_range(strlen(member(cell, "outputs")), 0, 25000);
    }
}

TEST(events_are_single_lines)
{
    static const char *const cases[][3] = {
        {"stream", "{'name':'stderr','text':'a'}", "{'type':'stderr','text':'a'}"},
        {"clear_output", "{}", "{'type':'clear_output','wait':false}"},
        {"display_data", "{'data':{\n},'transient':{'display_id':'d'}}",
         "{'type':'display_data','data':{},'metadata':{},'display_id':'d'}"},
        {"status", "{'execution_state':'idle'}", ""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_message_auto *message = make_message(KP_IOPUB, cases[i][0], quoted(cases[i][1]));
        kp_buffer_auto event = {0};
        assert_int_equal(kp_event_write(message, &event), cases[i][2][0] != 0);
        assert_holds(&event, quoted(cases[i][2]));
    }
}

static void add_step(kp_collector *collector, size_t step)
{
    static const char *const steps[][2] = {
        {"stream", "{'name':'stdout','text':'a line that is longer than the limit\\n'}"},
        {"display_data", "{'data':{'text/plain':'old'},'transient':{'display_id':'d'}}"},
        {"stream", "{'name':'stderr','text':'warning'}"},
        {"update_display_data", "{'data':{'text/plain':'new'},'transient':{'display_id':'d'}}"},
        {"clear_output", "{'wait':true}"},
        {"stream", "{'name':'stdout','text':'more'}"},
        {"execute_result", "{'data':{'text/plain':'42'},'execution_count':3}"},
        {"error", "{'ename':'E','evalue':'v','traceback':['t']}"},
        {"execute_reply", "{'status':'error','execution_count':3}"},
    };
    add(collector, steps[step % COUNT(steps)][0], "%s", steps[step % COUNT(steps)][1]);
}

static void a_loaded_collector_goes_on_as_the_saved_one(void **state)
{
    (void)state;
    const kp_collector_limits limits = {32, 1 << 20, 1000};
    for (size_t saved_at = 0; saved_at < 18; saved_at++) {
        collector_auto *saved = kp_collector_new(&limits);
        for (size_t step = 0; step < saved_at; step++)
            add_step(saved, step);
        kp_buffer_auto bytes = {0};
        kp_collector_save(saved, &bytes);
        for (size_t size = 0; size < bytes.size; size++)
            assert_null(kp_collector_load(&limits, &(kp_serial){.rest = {bytes.data, size}}));
        collector_auto *loaded =
            kp_collector_load(&limits, &(kp_serial){.rest = kp_buffer_span(&bytes)});
        for (size_t step = saved_at; step < 20; step++) {
            kp_buffer_auto expected = {0};
            kp_buffer_auto found = {0};
            kp_collector_write_members(saved, &expected);
            kp_collector_write_members(loaded, &found);
            assert_string_equal(found.data, expected.data);
            add_step(saved, step);
            add_step(loaded, step);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cell_becomes_its_result),
        cmocka_unit_test(the_reply_decides_the_error_unless_the_caller_does),
        cmocka_unit_test(clearing_can_wait_and_leaves_stdout_whole),
        cmocka_unit_test(an_update_reaches_every_output_with_its_id),
        cmocka_unit_test(streams_and_the_count_of_outputs_stop_at_their_limits),
        cmocka_unit_test(a_result_that_is_too_large_keeps_its_ends),
        cmocka_unit_test(memory_stays_bounded_under_a_random_flood),
        cmocka_unit_test(a_loaded_collector_goes_on_as_the_saved_one),
        cmocka_unit_test(events_are_single_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
