#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <archive.h>
#include <archive_entry.h>
#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/digest.h"
#include "sandbox/image/kernelspecs.h"
#include "sandbox/image/normalise.h"
#include "sandbox/image/tree.h"
#include "sandbox/image/unpack.h"

#define HARD_LINK 0
#define LAYER(...) ((const item[]){__VA_ARGS__, {0}})
#define FILE_WITH(name, text)                                                                      \
    {                                                                                              \
        name, AE_IFREG, text, 0644                                                                 \
    }
#define FOLDER(name)                                                                               \
    {                                                                                              \
        name, AE_IFDIR, "", 0755                                                                   \
    }
#define SYMLINK(name, target)                                                                      \
    {                                                                                              \
        name, AE_IFLNK, target, 0777                                                               \
    }
#define LINK(name, target)                                                                         \
    {                                                                                              \
        name, HARD_LINK, target, 0644                                                              \
    }

typedef struct {
    const char *name;
    mode_t type;
    const char *text; /* Content or target. */
    mode_t permissions;
} item;

/* TOP/root is unpacked into. TOP/outside/secret is what hostile entries aim at. */
typedef struct {
    char top[64], outside[96];
    int top_fd, root_fd;
    sb_image_job job;
    sb_unpacker unpacker;
} fixture;

static void expect_text(int folder_fd, const char *path, const char *expected)
{
    char *text = NULL;
    size_t size = 0;
    assert_int_equal(sb_tree_read(folder_fd, path, 4096, &text, &size), 0);
    assert_string_equal(text, expected);
    free(text);
}

static mode_t mode_of(const fixture *f, const char *path)
{
    struct stat status;
    return fstatat(f->root_fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_mode : 0;
}

static int set_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    strcpy(f->top, "/tmp/cellgate-unpack-XXXXXX");
    assert_non_null(mkdtemp(f->top));
    snprintf(f->outside, sizeof f->outside, "%s/outside", f->top);
    f->top_fd = open(f->top, O_DIRECTORY);
    f->root_fd = sb_tree_make_folders(f->top_fd, "root");
    SB_TREE_FD outside = sb_tree_make_folders(f->top_fd, "outside");
    assert_int_equal(sb_tree_write(outside, "secret", "safe", 4), 0);
    f->job = (sb_image_job){.max_bytes = 1 << 20, .max_entries = 1000};
    f->unpacker = (sb_unpacker){.job = &f->job, .root_fd = f->root_fd};
    return 0;
}

/* Every case also shows that nothing outside the root was touched. */
static int tear_down(void **state)
{
    fixture *f = *state;
    SB_TREE_FD outside = sb_tree_open_folder(f->top_fd, "outside");
    SB_TREE_NAMES beside_root = {0};
    SB_TREE_NAMES beside_secret = {0};
    struct stat secret;
    assert_int_equal(sb_tree_list(f->top_fd, &beside_root), 0);
    assert_int_equal(sb_tree_list(outside, &beside_secret), 0);
    assert_int_equal(beside_root.count, 2);
    assert_int_equal(beside_secret.count, 1);
    expect_text(outside, "secret", "safe");
    assert_int_equal(fstatat(outside, "secret", &secret, 0), 0);
    assert_int_equal(secret.st_nlink, 1);
    assert_int_equal(sb_tree_empty(f->top_fd), 0);
    close(f->root_fd);
    close(f->top_fd);
    rmdir(f->top);
    free(f);
    return 0;
}

static int make_tar(const item *items)
{
    int fd = memfd_create("layer", 0);
    struct archive *archive = archive_write_new();
    archive_write_set_format_gnutar(archive);
    assert_int_equal(archive_write_open_fd(archive, fd), ARCHIVE_OK);
    for (; items->name; items++) {
        struct archive_entry *entry = archive_entry_new();
        size_t size = items->type == AE_IFREG ? strlen(items->text) : 0;
        archive_entry_set_pathname(entry, items->name);
        archive_entry_set_mode(entry, (items->type ? items->type : AE_IFREG) | items->permissions);
        archive_entry_set_size(entry, (la_int64_t)size);
        archive_entry_set_mtime(entry, 1234567, 0);
        if (items->type == AE_IFLNK)
            archive_entry_set_symlink(entry, items->text);
        if (items->type == HARD_LINK)
            archive_entry_set_hardlink(entry, items->text);
        assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
        assert_int_equal(archive_write_data(archive, items->text, size), size);
        archive_entry_free(entry);
    }
    archive_write_free(archive);
    lseek(fd, 0, SEEK_SET);
    return fd;
}

static int apply(fixture *f, const item *items)
{
    SB_TREE_FD fd = make_tar(items);
    int result = sb_unpack_whiteouts(&f->unpacker, fd);
    lseek(fd, 0, SEEK_SET);
    return result < 0 ? result : sb_unpack_files(&f->unpacker, fd);
}

static void files_keep_content_and_time_under_any_name(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(FOLDER("./"), FILE_WITH("./a//b/./c", "one"),
                                    FILE_WITH("/gr\xc3\xbc\xff", "two"), LINK("d", "./a/b/c"))),
                     0);
    expect_text(f->root_fd, "d", "one");
    expect_text(f->root_fd, "gr\xc3\xbc\xff", "two");
    struct stat status;
    assert_int_equal(fstatat(f->root_fd, "a/b/c", &status, 0), 0);
    assert_int_equal(status.st_mtime, 1234567);
}

static void modes_are_levelled_and_special_files_left_out(void **state)
{
    fixture *f = *state;
    mode_t old_mask = umask(077);
    assert_int_equal(apply(f, LAYER({"su", AE_IFREG, "", 06711}, {"key", AE_IFREG, "", 0600},
                                    {"open", AE_IFDIR, "", 01777}, {"disk", AE_IFBLK, "", 0666},
                                    {"tty", AE_IFCHR, "", 0666}, {"pipe", AE_IFIFO, "", 0666})),
                     0);
    umask(old_mask);
    assert_int_equal(mode_of(f, "su"), S_IFREG | 0755);
    assert_int_equal(mode_of(f, "key"), S_IFREG | 0644);
    assert_int_equal(mode_of(f, "open"), S_IFDIR | 0755);
    assert_int_equal(mode_of(f, "disk") | mode_of(f, "tty") | mode_of(f, "pipe"), 0);
}

static void dot_dot_is_refused_in_names_and_hard_links(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(FILE_WITH("a/../../outside/\x1bx", "x"))), -EXDEV);
    assert_non_null(strstr(f->job.error, "outside/?x"));
    assert_int_equal(apply(f, LAYER(LINK("a", "../outside/secret"))), -EXDEV);
    assert_int_equal(apply(f, LAYER(FILE_WITH(".wh...", ""))), -EINVAL);
    assert_int_equal(apply(f, LAYER(FILE_WITH(".wh..", ""))), -EINVAL);
}

static void links_resolve_inside_the_root(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(FOLDER("outside"), SYMLINK("up", "../outside"),
                                    FILE_WITH("up/secret", "relative"), FOLDER(f->outside),
                                    SYMLINK("far", f->outside), FILE_WITH("far/secret", "absolute"),
                                    LINK("copy", "far/secret"))),
                     0);
    expect_text(f->root_fd, "outside/secret", "relative");
    expect_text(f->root_fd, "copy", "absolute");
}

static void links_to_the_outside_are_never_followed(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(SYMLINK("out", "../outside"), SYMLINK("b", "../outside/secret"),
                                    LINK("c", "b"), FILE_WITH("b", "new"))),
                     0);
    assert_true(S_ISLNK(mode_of(f, "c")));
    expect_text(f->root_fd, "b", "new");
    assert_true(apply(f, LAYER(FILE_WITH("out/new", "x"))) < 0);
    assert_true(apply(f, LAYER(LINK("d", "out/secret"))) < 0);
    assert_true(apply(f, LAYER(FILE_WITH("out/.wh.secret", ""))) < 0);
    assert_int_equal(apply(f, LAYER(FILE_WITH(".wh.out", ""))), 0);
    assert_int_equal(mode_of(f, "out"), 0);
}

static void replacing_a_file_leaves_its_other_names(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(FILE_WITH("a", "old"), LINK("b", "a"), FILE_WITH("c/d", ""))),
                     0);
    assert_int_equal(apply(f, LAYER(FILE_WITH("a", "new"), FILE_WITH("c", "file"))), 0);
    expect_text(f->root_fd, "b", "old");
    expect_text(f->root_fd, "c", "file");
}

static void whiteouts_hide_only_lower_layers(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(FILE_WITH("a/old", ""), FILE_WITH("b/c/d", ""),
                                    FILE_WITH("kept/e", "e"), SYMLINK("link", "kept"))),
                     0);
    assert_int_equal(apply(f, LAYER(FILE_WITH("a/new", "new"), FILE_WITH("a/.wh..wh..opq", ""),
                                    FILE_WITH(".wh.b", ""), FILE_WITH(".wh.absent", ""),
                                    FOLDER("link"), FILE_WITH("link/.wh..wh..opq", ""))),
                     0);
    expect_text(f->root_fd, "a/new", "new");
    expect_text(f->root_fd, "kept/e", "e");
    assert_int_equal(mode_of(f, "a/old") | mode_of(f, "b") | mode_of(f, ".wh.b"), 0);
}

static void the_size_limit_spans_layers_and_counts_hard_links(void **state)
{
    fixture *f = *state;
    f->job.max_bytes = 10;
    assert_int_equal(apply(f, LAYER(FILE_WITH("a", "12345"))), 0);
    assert_int_equal(apply(f, LAYER(LINK("b", "a"))), 0);
    assert_int_equal(apply(f, LAYER(FILE_WITH("c", "1"))), -EFBIG);
    assert_int_equal(mode_of(f, "c"), 0);
}

static void the_entry_limit_counts_implied_folders(void **state)
{
    fixture *f = *state;
    f->job.max_entries = 3;
    assert_int_equal(apply(f, LAYER(FILE_WITH("a/b/c", ""))), 0);
    assert_int_equal(apply(f, LAYER(FOLDER("d"))), -EFBIG);
}

static void depth_is_limited_also_through_links(void **state)
{
    fixture *f = *state;
    char path[SB_TREE_MAX_DEPTH * 2 + 1] = "";
    for (size_t depth = 0; depth < SB_TREE_MAX_DEPTH; depth++)
        memcpy(path + depth * 2, "d/", 2);
    assert_int_equal(apply(f, LAYER(FOLDER(path), SYMLINK("far", path), FILE_WITH("far/f", ""))),
                     0);
    assert_int_equal(apply(f, LAYER(FOLDER("far/deeper"))), -ENAMETOOLONG);
}

static void an_archive_cut_inside_an_entry_fails(void **state)
{
    fixture *f = *state;
    SB_TREE_FD fd = make_tar(LAYER(FILE_WITH("a", "0123456789")));
    for (off_t size = 512 + 9; size > 0; size--) {
        assert_int_equal(ftruncate(fd, size), 0);
        lseek(fd, 0, SEEK_SET);
        assert_int_equal(sb_unpack_files(&f->unpacker, fd), -EBADMSG);
    }
}

static void the_id_follows_content_modes_and_environment(void **state)
{
    fixture *f = *state;
    const item variants[] = {FILE_WITH("a", "x"), FILE_WITH("a", "y"), FILE_WITH("b", "x"),
                             SYMLINK("a", "x"),   FOLDER("a"),         {"a", AE_IFREG, "x", 0755},
                             FILE_WITH("a", "x"), FILE_WITH("a", "x")};
    char ids[8][65];
    for (size_t i = 0; i < 8; i++) {
        json_auto_t *env = json_pack("{ss}", "A", i == 6 ? "other" : "usual");
        uint64_t size;
        assert_int_equal(sb_tree_empty(f->root_fd), 0);
        assert_int_equal(apply(f, LAYER(variants[i])), 0);
        assert_int_equal(sb_digest_image(f->root_fd, env, ids[i], &size), 0);
        for (size_t j = 0; j < i; j++)
            assert_int_equal(strcmp(ids[i], ids[j]) == 0, i == 7 && j == 0);
    }
}

static void normalising_follows_no_link_out_and_adds_only_missing_accounts(void **state)
{
    fixture *f = *state;
    assert_int_equal(apply(f, LAYER(SYMLINK("tmp", f->outside), SYMLINK("data", f->outside),
                                    SYMLINK("etc/hosts", "../../outside/secret"),
                                    FILE_WITH("etc/passwd", "a:x:5:1000::/:/bin/sh"),
                                    FILE_WITH("etc/group", "b:x:1:\njovyan:x:1000:\n"))),
                     0);
    json_auto_t *env = json_object();
    assert_int_equal(sb_image_normalise(&f->job, f->root_fd, env), 0);
    assert_true(S_ISDIR(mode_of(f, "tmp")) && S_ISDIR(mode_of(f, "data")));
    assert_true(S_ISREG(mode_of(f, "etc/hosts")));
    expect_text(f->root_fd, "etc/passwd",
                "a:x:5:1000::/:/bin/sh\nuser:x:1000:1000::/home/user:/bin/bash\n");
    expect_text(f->root_fd, "etc/group", "b:x:1:\njovyan:x:1000:\n");
}

static void the_first_valid_kernelspec_on_the_path_wins(void **state)
{
    fixture *f = *state;
    assert_int_equal(
        apply(f, LAYER(FILE_WITH("env/share/jupyter/kernels/Py/kernel.json", "{\"argv\":[\"a\"]}"),
                       FILE_WITH("usr/share/jupyter/kernels/py/kernel.json", "{\"argv\":[\"b\"]}"),
                       FILE_WITH("usr/share/jupyter/kernels/x/kernel.json", "{\"argv\":[1]}"),
                       FILE_WITH("usr/share/jupyter/kernels/y/kernel.json", "{"))),
        0);
    json_auto_t *env = json_pack("{ss}", "PATH", "::/:bin:/env/bin/:/usr/bin");
    json_auto_t *found = sb_kernelspecs_find(&f->job, f->root_fd, env);
    json_auto_t *expected = json_pack("{s{s[s]ss}}", "py", "argv", "a", "resource_dir",
                                      "/env/share/jupyter/kernels/Py");
    assert_true(json_equal(found, expected));
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(files_keep_content_and_time_under_any_name),
        CASE(modes_are_levelled_and_special_files_left_out),
        CASE(dot_dot_is_refused_in_names_and_hard_links),
        CASE(links_resolve_inside_the_root),
        CASE(links_to_the_outside_are_never_followed),
        CASE(replacing_a_file_leaves_its_other_names),
        CASE(whiteouts_hide_only_lower_layers),
        CASE(the_size_limit_spans_layers_and_counts_hard_links),
        CASE(the_entry_limit_counts_implied_folders),
        CASE(depth_is_limited_also_through_links),
        CASE(an_archive_cut_inside_an_entry_fails),
        CASE(the_id_follows_content_modes_and_environment),
        CASE(normalising_follows_no_link_out_and_adds_only_missing_accounts),
        CASE(the_first_valid_kernelspec_on_the_path_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
