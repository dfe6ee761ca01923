#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/rawjson.h"
#include "notebooks/assignments.h"
#include "notebooks/kernel.h"
#include "notebooks/outputs.h"
#include "notebooks/parameters.h"
#include "notebooks/transcript.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
/* JSON without the escapes that C would need. */
#define JSON(...) #__VA_ARGS__
#define assert_has(text, part)                                                                     \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("%s lacks %s", text, part);                                                   \
    } while (0)

static nb_error error;

static nb_notebook *read_text(const char *text)
{
    nb_notebook *notebook = nb_notebook_read(kp_span_of(text), &error);
    if (!notebook)
        fail_msg("%s", error.message);
    return notebook;
}

/* Lasts until the next call. */
static const char *written(const nb_notebook *notebook)
{
    static kp_buffer text;
    kp_buffer_release(&text);
    nb_notebook_write(notebook, &text);
    assert_int_equal(kp_json_check(kp_buffer_span(&text), &(bool){0}), KP_OK);
    return text.data;
}

static void assert_code(const nb_notebook *notebook, size_t index, const char *expected)
{
    kp_buffer_auto code = {0};
    nb_notebook_write_code(notebook, index, &code);
    assert_string_equal(kp_buffer_span(&code).data, expected);
}

static void read_file(const char *path, kp_buffer *out)
{
    char bytes[1 << 14];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    kp_buffer_add(out, (kp_span){bytes, fread(bytes, 1, sizeof bytes, file)});
    fclose(file);
}

/* nbformat wrote the example. */
TEST(a_file_is_saved_byte_for_byte_as_it_came_and_no_truncation_of_it_is_read)
{
    kp_buffer_auto file = {0}, saved = {0};
    read_file("notebooks/examples/clean_readings.ipynb", &file);
    nb_notebook_auto *notebook = read_text(file.data);
    nb_file_write(kp_span_of(written(notebook)), &saved);
    assert_string_equal(saved.data, file.data);
    for (size_t size = 1; size < file.size - 1; size++) {
        assert_null(nb_notebook_read((kp_span){file.data, size}, &error));
        assert_has(error.message, "cut short");
    }
}

/* clang-format off */
TEST(what_is_no_notebook_gets_its_cause)
{
    static const char *const cases[][2] = {
        {" \n", "empty"},
        {"<!DOCTYPE html>", "web page"},
        {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
        {"{\n<<<<<<< HEAD\n}", "merge conflict at line 2"},
        {"{\n \"cells\": [],,\n}", "line 2, column 14"},
        {"print(1)", "not a notebook"},
        {"[]", "not a notebook"},
        {"{}", "no notebook"},
        {"{\"cells\":[],\n\"x\":\"caf\xE9\"}", "Line 2 of the notebook is not UTF-8"},
        {"\xFF\xFE{", "UTF-16"},
        {JSON({"nbformat": 3, "worksheets": []}), "version 3"},
        {JSON({"nbformat": 5, "cells": []}), "version 5"},
        {JSON({"nbformat": 4}), "no list of \"cells\""},
        {JSON({"cells": [{"cell_type": "Code", "source": "1", "outputs": []}]}), "not \"code\""},
        {JSON({"cells": [7]}), "Cell 1"},
        {JSON({"cells": [{"cell_type": "raw"}, {"cell_type": "code", "input": "1"}]}), "cell 2"},
        {JSON({"cells": [{"cell_type": "code", "source": [1]}]}), "list of strings"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(nb_notebook_read(kp_span_of(cases[i][0]), &error));
        assert_has(error.message, cases[i][1]);
    }
}

TEST(ids_are_kept_and_only_those_that_cannot_be_are_replaced)
{
    nb_notebook_auto *notebook = read_text(JSON({"nbformat": 4, "nbformat_minor": 4, "cells": [
        {"cell_type": "raw"}, {"cell_type": "raw", "id": "cell-1"},
        {"cell_type": "raw", "id": "cell-1"}, {"cell_type": "raw", "id": "a b"}]}));
    static const char *const ids[] = {"cell-2", "cell-1", "cell-3", "cell-4"};
    for (size_t i = 0; i < COUNT(ids); i++)
        assert_string_equal(nb_notebook_cell(notebook, i)->id, ids[i]);
    assert_has(written(notebook), "\"nbformat_minor\":5");
}

TEST(the_kernel_is_chosen_by_name_and_then_by_language)
{
    const char *offers = JSON([
        {"name": "python3", "language": "python"}, {"name": "ml", "language": "python"},
        {"name": "stats", "kernel": "ir", "language": "R"}]);
    static const char *const cases[][2] = {
        {"null", "python3"},
        {JSON({"kernelspec": {"name": "conda-env-mine-py", "language": "Python3"}}), "python3"},
        {JSON({"kernelspec": {"name": "stats", "language": "python"}}), "python3"},
        {JSON({"kernelspec": {"name": "ml"}}), "ml"},
        {JSON({"kernelspec": {"name": "ir"}}), "stats"},
        {JSON({"language_info": {"name": "r"}}), "stats"},
        {JSON({"kernelspec": {"name": "julia-1.9", "language": "julia"}}), ""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char text[200];
        snprintf(text, sizeof text, "{\"cells\":[],\"metadata\":%s}", cases[i][0]);
        nb_notebook_auto *notebook = read_text(text);
        nb_kernel kernel = {0};
        assert_int_equal(nb_kernel_choose(notebook, kp_span_of(offers), &kernel, &error),
                         cases[i][1][0] != 0);
        assert_string_equal(kernel.name, cases[i][1]);
    }
    assert_has(error.message, "\"julia\"");
}

TEST(parameters_follow_their_cell_and_replace_earlier_ones)
{
    nb_notebook_auto *notebook = read_text(JSON({"cells": [{"cell_type": "raw"},
        {"cell_type": "code", "source": ["size = 1\r\n"], "metadata": {"tags": ["parameters"]}},
        {"cell_type": "code", "source": "size"}]}));
    kp_buffer_auto warnings = {0};
    assert_true(nb_parameters_inject(notebook, KP_SPAN("{ }"), "julia", &warnings, &error));
    assert_int_equal(nb_notebook_count(notebook), 3);
    assert_true(nb_parameters_inject(notebook, KP_SPAN(JSON({"size": 2})), "python", &warnings, &error));
    assert_true(nb_parameters_inject(notebook, KP_SPAN(JSON({"siz": 3})), "python", &warnings, &error));
    assert_string_equal(warnings.data,
                        "[][][\"The cell tagged \\\"parameters\\\" does not mention siz.\"]");
    assert_int_equal(nb_notebook_count(notebook), 4);
    assert_code(notebook, 1, "size = 1\n");
    assert_code(notebook, 2, "# Parameters\nsiz = 3\n");
    assert_has(written(notebook), "\"papermill\":{\"parameters\":{\"siz\": 3}}");
}

TEST(values_are_written_in_the_kernels_language)
{
    kp_span values = KP_SPAN("{\"a\":[1.50,true,null],\"b\":\"'\\\"\\/$x\\n\\ud83d\\ude00\\u2028\"}");
    static const char *const cases[][2] = {
        {"python", "# Parameters\na = [1.50, True, None]\nb = \"'\\\"/$x\\n😀\\u2028\"\n"},
        {"R", "# Parameters\na = list(1.50, TRUE, NULL)\nb = \"'\\\"/$x\\n😀\\u2028\"\n"},
        {"typescript", "// Parameters\nvar a = [1.50, true, null];\nvar b = \"'\\\"/$x\\n😀\\u2028\";\n"},
        {"bash", "# Parameters\na=(1.50 true '')\nb=$'\\x27\"/$x\\x0a😀\\xe2\\x80\\xa8'\n"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_buffer_auto code = {0};
        assert_true(nb_assignments_write(values, cases[i][0], &code, &error));
        assert_string_equal(code.data, cases[i][1]);
    }
}

TEST(what_a_language_cannot_hold_is_refused)
{
    static const char *const cases[][3] = {
        {"python", JSON({"a;print(1);b": 1}), "not the name"},
        {"python", JSON({"1a": 1}), "not the name"},
        {"python", JSON({"": 1}), "not the name"},
        {"python", "{\"a\\u2028b\":1}", "not the name"},
        {"bash", "{\"é\":1}", "not the name"},
        {"bash", JSON({"a": {}}), "an object"},
        {"bash", JSON({"a": [[]]}), "nested"},
        {"r", "{\"a\":{\"\\u0000\":1}}", "NUL"},
        {"julia", JSON({"a": 1}), "\"julia\""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_buffer_auto code = {0};
        assert_false(nb_assignments_write(kp_span_of(cases[i][1]), cases[i][0], &code, &error));
        assert_has(error.message, cases[i][2]);
    }
}
/* clang-format on */

TEST(cells_and_parameters_stop_at_their_limits)
{
    for (int past = 0; past < 2; past++) {
        kp_buffer_auto text = {0}, deep = {0}, large = {0}, out = {0};
        for (int i = 0; i < NB_MAX_CELLS + past; i++)
            kp_buffer_format(&text, "%s{\"cell_type\":\"raw\"}", i ? "," : "{\"cells\":[");
        kp_buffer_add_text(&text, "]}");
        nb_notebook_auto *full = nb_notebook_read(kp_buffer_span(&text), &error);
        assert_int_equal(full == NULL, past);
        kp_buffer_add_text(&deep, "{\"a\":");
        for (int i = 0, depth = NB_MAX_PARAMETER_DEPTH + past; i <= 2 * depth; i++)
            kp_buffer_add_text(&deep, i < depth ? "[" : i < 2 * depth ? "]" : "}");
        kp_buffer_format(&large, "{\"a\":%*s", (int)NB_MAX_PARAMETER_BYTES - 5 + past, "1}");
        nb_notebook_auto *empty = read_text("{\"cells\":[]}");
        assert_int_equal(nb_parameters_inject(empty, kp_buffer_span(&deep), "r", &out, &error),
                         !past);
        assert_int_equal(nb_parameters_inject(empty, kp_buffer_span(&large), "r", &out, &error),
                         !past);
    }
}

static kp_message *make_display(const char *type, int size)
{
    kp_buffer_auto content = {0};
    kp_buffer_format(&content,
                     "{\"transient\":{\"display_id\":\"d\"},\"data\":{\"text/plain\":\"%*s\"}}",
                     size, type);
    kp_message *message = NULL;
    kp_draft draft = {.channel = KP_IOPUB, .type = type, .content = kp_buffer_span(&content)};
    assert_int_equal(kp_message_compose(&draft, &message), KP_OK);
    return message;
}

TEST(an_update_reaches_earlier_cells_unless_its_copies_pass_the_limit)
{
    enum { COPIES = 256 };
    nb_notebook_auto *notebook =
        read_text("{\"cells\":[{\"cell_type\":\"code\",\"source\":\"1\"}]}");
    kp_collector *collector = kp_collector_new(&(kp_collector_limits){100, 1 << 20, COPIES});
    kp_message_auto *first = make_display("display_data", 0),
                    *small = make_display("update_display_data", 0),
                    *large = make_display("update_display_data", NB_MAX_OUTPUT_BYTES / COPIES);
    for (int i = 0; i < COPIES; i++)
        kp_collector_add(collector, first);
    kp_collector_set_error(collector, "Timeout", "late");
    assert_true(nb_outputs_take(notebook, 0, collector, true));
    kp_collector_destroy(&collector);
    assert_true(nb_outputs_update(notebook, small));
    assert_false(nb_outputs_update(notebook, large));
    const char *text = written(notebook);
    assert_null(strstr(text, "\"text/plain\":\"display_data\""));
    assert_has(text, "\"text/plain\":\"update_display_data\"");
    assert_has(text, "\"traceback\":[\"Timeout: late\"]");
}

TEST(a_transcript_tells_what_is_missing_and_what_was_lost)
{
    nb_transcript transcript = {0};
    nb_transcript_begin(&transcript, &(nb_kernel){"k", "python", "K"}, "id", 12);
    nb_past_cell cell = {.code = KP_SPAN("caf\xE9"),
                         .result = KP_SPAN("{\"status\":\"ok\",\"state_lost\":true}")};
    nb_transcript_add(&transcript, &cell);
    nb_transcript_end(&transcript);
    nb_notebook_auto *notebook = read_text(transcript.json.data);
    kp_buffer_release(&transcript.json);
    assert_code(notebook, 0, "*Cells that this session ran but the history does not hold: 12.*");
    assert_code(notebook, 1, "*The variables were lost before the next cell.*");
    assert_code(notebook, 2, "caf�");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_saved_byte_for_byte_as_it_came_and_no_truncation_of_it_is_read),
        cmocka_unit_test(what_is_no_notebook_gets_its_cause),
        cmocka_unit_test(ids_are_kept_and_only_those_that_cannot_be_are_replaced),
        cmocka_unit_test(the_kernel_is_chosen_by_name_and_then_by_language),
        cmocka_unit_test(parameters_follow_their_cell_and_replace_earlier_ones),
        cmocka_unit_test(values_are_written_in_the_kernels_language),
        cmocka_unit_test(what_a_language_cannot_hold_is_refused),
        cmocka_unit_test(cells_and_parameters_stop_at_their_limits),
        cmocka_unit_test(an_update_reaches_earlier_cells_unless_its_copies_pass_the_limit),
        cmocka_unit_test(a_transcript_tells_what_is_missing_and_what_was_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
