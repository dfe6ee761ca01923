#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/workspace.h"

/* A workspace with the file a/b/file, and beside it the folder "outside" with the file "secret". */
typedef struct {
    char folder[64], outside[96];
    int top, root;
    atomic_bool stop;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    strcpy(f->folder, "/tmp/cellgate-workspace-XXXXXX");
    assert_non_null(mkdtemp(f->folder));
    snprintf(f->outside, sizeof f->outside, "%s/outside", f->folder);
    f->top = open(f->folder, O_DIRECTORY);
    const char *folders[] = {"outside", "root", "root/a", "root/a/b"};
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(mkdirat(f->top, folders[i], 0755), 0);
    f->root = openat(f->top, "root", O_DIRECTORY);
    const char *files[][2] = {{"outside/secret", "secret"}, {"root/a/b/file", "inside"}};
    for (size_t i = 0; i < 2; i++) {
        int fd = openat(f->top, files[i][0], O_CREAT | O_WRONLY, 0644);
        assert_int_equal(write(fd, files[i][1], 6), 6);
        close(fd);
    }
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    sb_listing listing;
    assert_int_equal(sb_workspace_list(f->top, "outside", NULL, 10, &listing), 0);
    assert_int_equal(listing.count, 1);
    assert_string_equal(listing.files[0].name, "secret");
    assert_int_equal(listing.files[0].size, 6);
    sb_listing_release(&listing);
    int result = sb_tree_empty(f->top) | rmdir(f->folder);
    close(f->top);
    close(f->root);
    free(f);
    return result;
}

/* The content, or the name of the error. */
static const char *content_of(const fixture *f, const char *path)
{
    static char text[64];
    sb_file file;
    int fd = sb_workspace_open(f->root, path, &file);
    if (fd < 0)
        return strerrorname_np(-fd);
    ssize_t size = read(fd, text, sizeof text - 1);
    text[size < 0 ? 0 : size] = 0;
    close(fd);
    sb_file_release(&file);
    return size < 0 ? "a folder" : text;
}

static int put(const fixture *f, const char *path, const char *text)
{
    sb_upload upload = SB_NO_UPLOAD;
    sb_file file = {0};
    int result = sb_upload_open(f->root, path, -1, &upload);
    if (result == 0)
        result = sb_upload_write(&upload, text, strlen(text));
    if (result == 0)
        result = sb_upload_commit(&upload, f->root, path, &file);
    sb_upload_close(&upload);
    sb_file_release(&file);
    return result;
}

static void link_to(const fixture *f, const char *target, const char *name)
{
    assert_int_equal(symlinkat(target, f->root, name), 0);
}

static size_t count_in(const fixture *f, const char *path)
{
    sb_listing listing;
    assert_int_equal(sb_workspace_list(f->root, path, NULL, 1000, &listing), 0);
    size_t count = listing.count;
    sb_listing_release(&listing);
    return count;
}

static void paths_and_links_mean_what_they_do_in_the_sandbox(void **state)
{
    fixture *f = *state;
    link_to(f, "a/b", "relative");
    link_to(f, "/workspace/a/b/file", "absolute");
    link_to(f, "/home/user/relative/file", "a/home");
    link_to(f, ".", "a/b/self");
    const char *paths[] = {"a/b/file",
                           "./a//b/./file",
                           "/workspace/a/b/file",
                           "/home/user/a/b/file",
                           "a/b/../b/file",
                           "../workspace/a/b/file",
                           "relative/file",
                           "relative/../b/file",
                           "absolute",
                           "a/home",
                           "a/b/self/self/file",
                           "/home/../home/user/absolute"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        assert_string_equal(content_of(f, paths[i]), "inside");
    const char *folders[] = {"", ".", "/workspace", "/home/user/", "a/..", "a/b/self", "relative/"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        assert_string_equal(content_of(f, folders[i]), "a folder");
    assert_string_equal(content_of(f, "a/none"), "ENOENT");
    assert_string_equal(content_of(f, "a/b/file/more"), "ENOTDIR");
}

static void nothing_leads_out(void **state)
{
    fixture *f = *state;
    link_to(f, f->outside, "absolute");
    link_to(f, "../outside", "relative");
    link_to(f, "../../..", "a/b/up");
    const char *paths[] = {"../outside/secret",
                           "a/../../outside/secret",
                           "absolute/secret",
                           "relative/secret",
                           "a/b/up/outside/secret",
                           "/workspace2/secret",
                           "/home/user/../outside/secret",
                           "..",
                           "/",
                           "/home"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        sb_file file;
        sb_listing listing;
        assert_string_equal(content_of(f, paths[i]), "EXDEV");
        assert_int_equal(sb_workspace_stat(f->root, paths[i], &file), -EXDEV);
        assert_int_equal(sb_workspace_list(f->root, paths[i], NULL, 1, &listing), -EXDEV);
        assert_int_equal(sb_workspace_make_folder(f->root, paths[i], &file), -EXDEV);
        assert_int_equal(sb_workspace_rename(f->root, paths[i], "taken", &file), -EXDEV);
        assert_int_equal(sb_workspace_rename(f->root, "a/b/file", paths[i], &file), -EXDEV);
        assert_int_equal(sb_workspace_remove(f->root, paths[i], true), -EXDEV);
        assert_true(put(f, paths[i], "changed, and longer") < 0);
    }
    sb_file file;
    assert_int_equal(sb_workspace_stat(f->root, "relative", &file), 0);
    assert_int_equal(file.type, SB_FILE_OTHER);
    assert_string_equal(file.link_target, "../outside");
    sb_file_release(&file);
    link_to(f, f->outside, "a/b/out");
    assert_int_equal(sb_workspace_remove(f->root, "absolute", true), 0);
    assert_int_equal(sb_workspace_remove(f->root, "a", true), 0);
}

static void fifos_and_loops_fail_at_once(void **state)
{
    fixture *f = *state;
    assert_int_equal(mkfifoat(f->root, "fifo", 0666), 0);
    link_to(f, "two", "one");
    link_to(f, "one", "two");
    assert_string_equal(content_of(f, "fifo"), "ENXIO");
    assert_string_equal(content_of(f, "one"), "ELOOP");
    assert_int_equal(count_in(f, ""), 4);
    assert_int_equal(put(f, "fifo", "now a file"), 0);
    assert_string_equal(content_of(f, "fifo"), "now a file");
}

static void names_and_paths_have_their_limits(void **state)
{
    fixture *f = *state;
    char path[PATH_MAX + 1] = "";
    memset(path, 'n', NAME_MAX);
    assert_int_equal(put(f, path, "x"), 0);
    path[NAME_MAX] = 'n';
    assert_int_equal(put(f, path, "x"), -ENAMETOOLONG);
    memset(path, '/', PATH_MAX);
    path[0] = 'a';
    assert_string_equal(content_of(f, path), "ENAMETOOLONG");
    path[PATH_MAX - 1] = 0;
    assert_string_equal(content_of(f, path), "a folder");
}

static void *swap_names(void *context)
{
    fixture *f = context;
    while (!f->stop) {
        renameat2(f->root, "real", f->root, "link", RENAME_EXCHANGE);
        renameat2(f->root, "a/b/file", f->root, "fifo", RENAME_EXCHANGE);
    }
    return NULL;
}

static void a_race_leads_neither_out_nor_into_a_fifo(void **state)
{
    fixture *f = *state;
    assert_int_equal(put(f, "real/secret", "inside"), 0);
    assert_int_equal(mkfifoat(f->root, "fifo", 0666), 0);
    link_to(f, f->outside, "link");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, swap_names, f), 0);
    for (unsigned inside = 0, refused = 0; inside < 300 || refused < 300;) {
        const char *content = content_of(f, "real/secret");
        inside += strcmp(content, "inside") == 0;
        refused += strcmp(content, "EXDEV") == 0;
        assert_string_not_equal(content, "secret");
        assert_string_not_equal(content_of(f, "a/b/file"), "");
        int result = put(f, "real/planted", "x");
        assert_true(result == 0 || result == -EXDEV);
    }
    f->stop = true;
    pthread_join(thread, NULL);
}

static void an_upload_shows_only_once_it_is_whole(void **state)
{
    fixture *f = *state;
    assert_int_equal(fchmodat(f->root, "a/b/file", 0750, 0), 0);
    sb_upload broken, whole;
    assert_int_equal(sb_upload_open(f->root, "new/folder/file", -1, &broken), 0);
    assert_int_equal(sb_upload_open(f->root, "a/b/file", 3, &whole), 0);
    assert_int_equal(sb_upload_write(&broken, "bad", 3) | sb_upload_write(&whole, "new", 3), 0);
    sb_upload_close(&broken);
    assert_string_equal(content_of(f, "a/b/file"), "inside");

    sb_file file;
    assert_int_equal(sb_upload_commit(&whole, f->root, "a/b/file", &file), 0);
    sb_upload_close(&whole);
    assert_int_equal(file.permissions, 0750);
    sb_file_release(&file);
    assert_string_equal(content_of(f, "a/b/file"), "new");
    assert_int_equal(count_in(f, ""), 1);
    assert_int_equal(count_in(f, "a/b"), 1);

    assert_int_equal(put(f, "a", "x"), -EISDIR);
    assert_int_equal(put(f, "none/", "x"), -EISDIR);
    assert_int_equal(sb_upload_open(f->root, "huge", INT64_MAX, &whole), -ENOSPC);
}

static void pages_hold_every_name_once_and_in_order(void **state)
{
    fixture *f = *state;
    char name[32], after[32] = "";
    for (int i = 0; i < 100; i++) {
        snprintf(name, sizeof name, "many/%03d", i * 37 % 100);
        assert_int_equal(put(f, name, ""), 0);
    }
    int seen = 0;
    for (bool more = true; more;) {
        sb_listing page;
        assert_int_equal(sb_workspace_list(f->root, "many", after, 10, &page), 0);
        assert_int_equal(page.count, 10);
        for (size_t i = 0; i < page.count; i++) {
            snprintf(after, sizeof after, "%03d", seen++);
            assert_string_equal(page.files[i].name, after);
        }
        more = page.more;
        sb_listing_release(&page);
    }
    assert_int_equal(seen, 100);
}

static void a_tree_deeper_than_any_path_is_removed(void **state)
{
    fixture *f = *state;
    int fd = openat(f->root, "a", O_DIRECTORY);
    for (int depth = 0; depth < 1500; depth++) {
        assert_int_equal(mkdirat(fd, "deep", 0755), 0);
        int next = openat(fd, "deep", O_DIRECTORY);
        close(fd);
        fd = next;
    }
    close(fd);
    assert_int_equal(sb_workspace_remove(f->root, "a", false), -ENOTEMPTY);
    assert_int_equal(sb_workspace_remove(f->root, "a/..", true), -EBUSY);
    assert_int_equal(sb_workspace_remove(f->root, "a", true), 0);
    assert_int_equal(count_in(f, ""), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(paths_and_links_mean_what_they_do_in_the_sandbox),
        TEST(nothing_leads_out),
        TEST(fifos_and_loops_fail_at_once),
        TEST(names_and_paths_have_their_limits),
        TEST(a_race_leads_neither_out_nor_into_a_fifo),
        TEST(an_upload_shows_only_once_it_is_whole),
        TEST(pages_hold_every_name_once_and_in_order),
        TEST(a_tree_deeper_than_any_path_is_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
