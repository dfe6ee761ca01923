#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/launcher/manifest.h"
#include "sandbox/smallfile.h"

#define ID "one"
#define SNAPSHOT "snapshots/" ID
#define FAR (1 << 20)

/* The working folder, which is a state folder with one snapshot. */
static char folder[40];
static sb_error error;

static void put(const char *path, off_t offset, const char *text)
{
    SB_TREE_FD fd = open(path, O_WRONLY | O_CREAT, 0644);
    assert_int_equal(pwrite(fd, text, strlen(text), offset), strlen(text));
}

static int set_up(void **state)
{
    (void)state;
    umask(022);
    assert_int_equal(chdir(mkdtemp(strcpy(folder, "/tmp/cellgate-manifest-XXXXXX"))), 0);
    SB_TREE_FD here = open(".", O_DIRECTORY);
    SB_TREE_FD made = sb_tree_make_folders(here, SNAPSHOT "/workspace/a");
    put(SNAPSHOT "/pages.img", 0, "memory");
    put(SNAPSHOT "/workspace/a/sparse", FAR, "end");
    assert_int_equal(linkat(made, "sparse", made, "twin", 0) || symlinkat("a", made, "link"), 0);
    json_auto_t *manifest =
        json_pack("{s{si} s{si}}", "files", "pages.img", 6, "origin", "tmp_mb", 512);
    return sb_manifest_store(ID, manifest, false);
}

static int tear_down(void **state)
{
    (void)state;
    SB_TREE_FD fd = open(".", O_DIRECTORY);
    return sb_tree_empty(fd) || rmdir(folder);
}

static int check(sb_verified *verified)
{
    json_auto_t *manifest = NULL;
    int result = sb_manifest_load(ID, &manifest, &error);
    if (result == 0)
        result = sb_manifest_check_memory(verified, ID, manifest, &error);
    return result < 0 ? result : sb_manifest_check_workspace(verified, ID, manifest, &error);
}

/* If this changes, every stored snapshot counts as damaged. */
static void the_checksums_are_the_same_in_every_release(void **state)
{
    (void)state;
    json_auto_t *manifest = NULL;
    assert_int_equal(sb_manifest_load(ID, &manifest, &error), 0);
    assert_string_equal(sb_json_text(manifest, "checksum"), "caa1ce688787e6efa23d7c41daa76781");
}

static void each_flipped_bit_of_the_manifest_is_found(void **state)
{
    (void)state;
    SB_TREE_FD fd = open(SNAPSHOT "/manifest.json", O_RDWR);
    char text[1024];
    ssize_t size = read(fd, text, sizeof text) - 1; /* But for the line's end. */
    assert_true(size > 100);
    for (off_t bit = 0; bit < 8 * size; bit++) {
        char flipped = (char)(text[bit / 8] ^ (1 << bit % 8));
        assert_int_equal(pwrite(fd, &flipped, 1, bit / 8), 1);
        assert_int_equal(check(NULL), -EBADMSG);
        assert_int_equal(pwrite(fd, &text[bit / 8], 1, bit / 8), 1);
    }
    assert_int_equal(check(NULL), 0);
}

static void a_changed_name_mode_link_or_hole_is_found(void **state)
{
    (void)state;
    SB_TREE_FD a = open(SNAPSHOT "/workspace/a", O_DIRECTORY);
    assert_int_equal(renameat(a, "twin", a, "twio"), 0);
    assert_int_equal(check(NULL), -EBADMSG);
    assert_int_equal(renameat(a, "twio", a, "twin") || fchmod(a, 0754), 0);
    assert_int_equal(check(NULL), -EBADMSG);
    assert_int_equal(fchmod(a, 0755) || unlinkat(a, "link", 0) || symlinkat("b", a, "link"), 0);
    assert_int_equal(check(NULL), -EBADMSG);
    assert_int_equal(unlinkat(a, "link", 0) || symlinkat("a", a, "link") || check(NULL), 0);
    put(SNAPSHOT "/workspace/a/sparse", FAR / 2, "\1");
    assert_int_equal(check(NULL), -EBADMSG);
    assert_string_equal(error.text, "the snapshot's workspace is missing or damaged");
}

static void a_backup_may_fill_holes_and_part_hard_links(void **state)
{
    (void)state;
    static char content[FAR + 3] = {[FAR] = 'e', 'n', 'd'};
    SB_TREE_FD a = open(SNAPSHOT "/workspace/a", O_DIRECTORY);
    assert_int_equal(sb_tree_write(a, "twin", content, sizeof content), 0);
    assert_int_equal(check(NULL), 0);
}

static void a_file_that_has_passed_is_not_read_at_each_check(void **state)
{
    (void)state;
    sb_verified *verified = sb_verified_new();
    SB_TREE_FD events = inotify_init1(IN_NONBLOCK);
    assert_true(inotify_add_watch(events, SNAPSHOT "/pages.img", IN_ACCESS) >= 0);
    assert_true(inotify_add_watch(events, SNAPSHOT "/workspace/a/twin", IN_ACCESS) >= 0);
    char buffer[4096];
    assert_int_equal(check(verified), 0);
    assert_true(read(events, buffer, sizeof buffer) > 0);
    /* A period may end between the two checks, or the two keys may fall in one slot. */
    bool was_read = true;
    for (int round = 0; was_read && round < 1000; round++) {
        put(SNAPSHOT "/pages.img", 0, "memory");
        assert_int_equal(check(verified), 0);
        (void)!read(events, buffer, sizeof buffer); /* Only the second check counts. */
        assert_int_equal(check(verified), 0);
        was_read = read(events, buffer, sizeof buffer) > 0;
    }
    assert_false(was_read);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_checksums_are_the_same_in_every_release),
        CASE(each_flipped_bit_of_the_manifest_is_found),
        CASE(a_changed_name_mode_link_or_hole_is_found),
        CASE(a_backup_may_fill_holes_and_part_hard_links),
        CASE(a_file_that_has_passed_is_not_read_at_each_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
