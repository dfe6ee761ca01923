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

#include "sandbox/copy.h"
#include "sandbox/image/tree.h"

/* The working folder, which holds `from` and `to`. */
static char folder[32];
static sb_error error;

static int set_up(void **state)
{
    (void)state;
    return chdir(mkdtemp(strcpy(folder, "/tmp/cellgate-copy-XXXXXX"))) || mkdir("from", 0755);
}

static int tear_down(void **state)
{
    (void)state;
    SB_TREE_FD fd = open(".", O_DIRECTORY);
    return sb_tree_empty(fd) || rmdir(folder);
}

/* The room that a fresh copy takes, or negative errno. */
static int64_t copy(int64_t most_bytes)
{
    SB_TREE_FD here = open(".", O_DIRECTORY);
    assert_int_equal(sb_tree_remove(here, "to") || mkdir("to", 0700), 0);
    SB_TREE_FD from = open("from", O_DIRECTORY), to = open("to", O_DIRECTORY);
    sb_copy plan = {getuid(), getgid(), most_bytes, 0};
    int result = sb_copy_tree(&plan, from, to, &error);
    return result < 0 ? result : plan.bytes;
}

static void put(const char *path, off_t offset, const char *text)
{
    SB_TREE_FD fd = open(path, O_WRONLY | O_CREAT, 0644);
    assert_int_equal(pwrite(fd, text, strlen(text), offset), strlen(text));
}

static void assert_holds(const char *path, off_t offset, const char *expected)
{
    char text[32] = "";
    SB_TREE_FD fd = open(path, O_RDONLY);
    assert_true(pread(fd, text, sizeof text - 1, offset) >= 0);
    assert_string_equal(text, expected);
}

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static void content_times_and_modes_are_kept(void **state)
{
    (void)state;
    const struct timespec times[] = {{1, 0}, {1000, 0}};
    assert_int_equal(mkdir("from/a", 0750), 0);
    put("from/a/\xFF\n", 0, "text");
    put("from/empty", 0, "");
    assert_int_equal(chmod("from/a/\xFF\n", 06711) || chmod("from/a", 03750), 0);
    assert_int_equal(mkfifo("from/pipe", 0) || chmod("from/pipe", 0666) || chmod("from", 02775), 0);
    assert_int_equal(utimensat(AT_FDCWD, "from/a/\xFF\n", times, 0), 0);
    assert_int_equal(utimensat(AT_FDCWD, "from/a", times, 0), 0);
    assert_true(copy(INT64_MAX) > 0);
    assert_holds("to/a/\xFF\n", 0, "text");
    assert_holds("to/empty", 0, "");
    struct stat file = status_of("to/a/\xFF\n"), above = status_of("to/a");
    assert_true(file.st_mode == (S_IFREG | 06711) && above.st_mode == (S_IFDIR | 03750));
    assert_int_equal(status_of("to/pipe").st_mode, S_IFIFO | 0666);
    assert_int_equal(status_of("to").st_mode, S_IFDIR | 02775);
    assert_true(file.st_mtime == 1000 && above.st_mtime == 1000);
}

static void links_and_pipes_are_copied_and_never_followed_or_read(void **state)
{
    (void)state;
    put("outside", 0, "secret");
    assert_int_equal(symlink("../outside", "from/file") || symlink("..", "from/up") ||
                         mkfifo("from/pipe", 0600) || mknod("from/socket", S_IFSOCK | 0600, 0),
                     0);
    assert_true(copy(INT64_MAX) > 0);
    char target[32] = "";
    assert_true(readlink("to/file", target, sizeof target) > 0);
    assert_string_equal(target, "../outside");
    assert_true(S_ISLNK(status_of("to/up").st_mode) && S_ISFIFO(status_of("to/pipe").st_mode));
    assert_int_equal(access("to/socket", F_OK), -1);
}

static void holes_and_hard_links_take_no_room(void **state)
{
    (void)state;
    const off_t far = (off_t)5 << 30;
    assert_int_equal(mkdir("from/a", 0755), 0);
    put("from/a/\xFF", 0, "start");
    put("from/a/\xFF", far, "middle");
    assert_int_equal(truncate("from/a/\xFF", 2 * far) || link("from/a/\xFF", "from/twin"), 0);
    assert_true(copy(8 << 20) > 0);
    struct stat twin = status_of("to/twin");
    assert_true(twin.st_size == 2 * far && twin.st_blocks < 16384);
    assert_int_equal(twin.st_ino, status_of("to/a/\xFF").st_ino);
    assert_holds("to/twin", 0, "start");
    assert_holds("to/twin", far, "middle");
}

static void the_size_stops_at_its_limit_and_the_error_names_the_file(void **state)
{
    (void)state;
    put("from/data", 0, "12345");
    int64_t bytes = copy(INT64_MAX);
    assert_int_equal(copy(bytes), bytes);
    assert_int_equal(copy(bytes - 1), -EFBIG);
    assert_non_null(strstr(error.text, "/workspace/data"));
}

static void the_depth_stops_at_its_limit(void **state)
{
    (void)state;
    char path[3 * SB_TREE_MAX_DEPTH] = "from";
    for (int depth = 1; depth < SB_TREE_MAX_DEPTH - 2; depth++)
        assert_int_equal(mkdir(strcat(path, "/d"), 0755), 0);
    assert_true(copy(INT64_MAX) > 0);
    assert_int_equal(mkdir(strcat(path, "/d"), 0755), 0);
    assert_int_equal(copy(INT64_MAX), -ENAMETOOLONG);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(content_times_and_modes_are_kept),
        CASE(links_and_pipes_are_copied_and_never_followed_or_read),
        CASE(holes_and_hard_links_take_no_room),
        CASE(the_size_stops_at_its_limit_and_the_error_names_the_file),
        CASE(the_depth_stops_at_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
