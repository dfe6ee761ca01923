#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/runsc.h"
#include "sandbox/smallfile.h"

/* The working folder, and the data folder. Its first/ and second/ are on PATH. */
static char folder[40];

static int set_up(void **state)
{
    (void)state;
    return chdir(mkdtemp(strcpy(folder, "/var/tmp/cellgate-runsc-XXXXXX"))) ||
           unsetenv("CELLGATE_RUNSC") ||
           setenv("PATH", sb_path_of("::relative:%s/first:%s/second", folder, folder).text, 1);
}

static int tear_down(void **state)
{
    (void)state;
    SB_TREE_FD fd = open(".", O_DIRECTORY);
    return sb_tree_empty(fd) || rmdir(folder);
}

static void install(const char *place, const char *commands)
{
    SB_TREE_FD here = open(".", O_DIRECTORY), fd = sb_tree_make_folders(here, place);
    sb_path script = sb_path_of("#!/bin/sh\n%s\n", commands);
    assert_int_equal(sb_tree_write(fd, "runsc", script.text, strlen(script.text)), 0);
    assert_int_equal(fchmodat(fd, "runsc", 0755, 0), 0);
}

static void expect_choice(const char *place)
{
    sb_runsc chosen;
    sb_error error;
    assert_int_equal(sb_runsc_choose(folder, &chosen, &error), 0);
    assert_non_null(strstr(chosen.program, sb_path_of("/%s/runsc", place).text));
}

static void expect_failure(int code, const char *words)
{
    sb_runsc chosen;
    sb_error error;
    assert_int_equal(sb_runsc_choose(folder, &chosen, &error), code);
    assert_non_null(strstr(error.text, words));
}

static void a_release_is_a_date_and_no_part_of_a_hash(void **state)
{
    (void)state;
    assert_int_equal(sb_runsc_release("0.0~20240729.0"), 20240729);
    assert_int_equal(sb_runsc_release("release-20260817.0-70-g20991231a"), 20260817);
    assert_int_equal(sb_runsc_release("20260831"), 20260831);
    const char *others[] = {"", "VERSION_MISSING", "a20991231", "20991231f", "google-209912310"};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        assert_int_equal(sb_runsc_release(others[i]), 0);
}

static void the_newest_is_chosen_wherever_it_is(void **state)
{
    (void)state;
    install("relative", "echo runsc version release-20991231.0");
    expect_failure(-ENOENT, "was not found");
    install("first", "echo runsc version 0.0~20221219.0");
    expect_choice("first");
    install("runsc", "echo runsc version 0.0~20240729.0");
    expect_choice("runsc");
    install("second", "echo runsc version release-20240729.0");
    expect_choice("runsc");
    install("second", "echo runsc version release-20260831.0");
    expect_choice("second");
}

static void a_build_without_a_date_is_ranked_by_its_flags(void **state)
{
    (void)state;
    install("runsc", "echo runsc version 0.0~20240729.0");
    install("first", "[ $# = 1 ] && echo runsc version VERSION_MISSING");
    expect_choice("runsc");
    install("first", "echo runsc version VERSION_MISSING");
    expect_choice("first");
}

static void one_that_does_not_run_is_passed_over(void **state)
{
    (void)state;
    install("runsc", "echo wrong processor; exit 1");
    expect_failure(-EIO, "wrong processor");
    install("second", "echo runsc version 0.0~20240729.0");
    expect_choice("second");
}

static void the_setting_wins_and_the_others_are_still_listed(void **state)
{
    (void)state;
    install("first", "echo runsc version release-20260831.0");
    assert_int_equal(symlink("first", "second"), 0);
    setenv("CELLGATE_RUNSC", "chosen/runsc", 1);
    expect_failure(-ENOENT, "was not found");
    install("chosen", "echo runsc version 0.0~20240729.0");
    expect_choice("chosen");
    static sb_runsc builds[SB_RUNSC_MAX_INSTALLED];
    assert_int_equal(sb_runsc_list(folder, builds), 2);
    assert_string_equal(builds[1].version, "release-20260831.0");
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_release_is_a_date_and_no_part_of_a_hash),
        CASE(the_newest_is_chosen_wherever_it_is),
        CASE(a_build_without_a_date_is_ranked_by_its_flags),
        CASE(one_that_does_not_run_is_passed_over),
        CASE(the_setting_wins_and_the_others_are_still_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
