#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/catalog.h"
#include "sandbox/image/store.h"
#include "sandbox/image/tree.h"

typedef struct {
    char data_dir[64], state_dir[96];
    int fd;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    strcpy(f->data_dir, "/tmp/cellgate-store-XXXXXX");
    assert_non_null(mkdtemp(f->data_dir));
    f->fd = open(f->data_dir, O_DIRECTORY);
    snprintf(f->state_dir, sizeof f->state_dir, "%s/state", f->data_dir);
    return mkdir(f->state_dir, 0700);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    int result = sb_tree_empty(f->fd) | rmdir(f->data_dir);
    close(f->fd);
    free(f);
    return result;
}

static sb_image add_image(const fixture *f, const char *name)
{
    sb_image_job job = {0};
    sb_draft draft;
    sb_image image;
    assert_int_equal(sb_draft_begin(&job, f->data_dir, &draft), 0);
    assert_int_equal(sb_tree_write(draft.root_fd, name, "", 0), 0);
    assert_int_equal(sb_draft_commit(&job, &draft, name), 0);
    sb_draft_end(&draft);
    assert_int_equal(sb_image_open(f->data_dir, name, &image), 0);
    return image;
}

static int try_open(const fixture *f, const char *name)
{
    sb_image image = {0};
    int result = sb_image_open(f->data_dir, name, &image);
    sb_image_close(&image);
    return result;
}

static size_t remove_and_count_users(const fixture *f, const char *name)
{
    json_auto_t *kept_for = NULL;
    assert_int_equal(sb_catalog_remove(f->data_dir, name, &kept_for), 0);
    return json_array_size(kept_for);
}

static void names_are_checked_before_they_reach_a_path(void **state)
{
    const char *bad[] = {"", ".", "..", "../x", "a/b", "-a", "a b", "a\n"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(try_open(*state, bad[i]), -EINVAL);
    char name[65] = "";
    memset(name, 'x', 63);
    assert_int_equal(try_open(*state, name), -ENOENT);
    name[63] = 'x';
    assert_int_equal(try_open(*state, name), -EINVAL);
}

static void a_newer_format_is_refused(void **state)
{
    fixture *f = *state;
    sb_image image = add_image(f, "one");
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/../image.json", image.rootfs);
    json_object_set_new(image.manifest, "format", json_integer(2));
    assert_int_equal(json_dump_file(image.manifest, path, 0), 0);
    assert_int_equal(try_open(f, "one"), -EPROTO);
    sb_image_close(&image);
}

static void a_pin_keeps_content_until_its_state_folder_goes(void **state)
{
    fixture *f = *state;
    sb_image pinned = add_image(f, "pinned"), released = add_image(f, "released");
    assert_int_equal(sb_image_pin(&pinned, f->state_dir), 0);
    assert_int_equal(sb_image_pin(&pinned, f->state_dir), 0);
    assert_int_equal(remove_and_count_users(f, "pinned"), 1);
    assert_int_equal(try_open(f, "pinned"), -ENOENT);
    assert_int_equal(try_open(f, pinned.id), 0);

    assert_int_equal(sb_image_pin(&released, f->state_dir), 0);
    sb_image_unpin(&released, f->state_dir);
    assert_int_equal(remove_and_count_users(f, "released"), 0);
    assert_int_equal(sb_image_pin(&released, f->state_dir), -ENOENT);
    assert_int_equal(try_open(f, pinned.id), 0);

    assert_int_equal(rmdir(f->state_dir), 0);
    sb_image later = add_image(f, "later");
    assert_int_equal(try_open(f, pinned.id), -ENOENT);
    sb_image_close(&pinned);
    sb_image_close(&released);
    sb_image_close(&later);
}

static void an_abandoned_draft_is_swept_and_a_live_one_is_not(void **state)
{
    fixture *f = *state;
    sb_image_job job = {0};
    sb_draft live, abandoned, other;
    assert_int_equal(sb_draft_begin(&job, f->data_dir, &live), 0);
    assert_int_equal(sb_draft_begin(&job, f->data_dir, &abandoned), 0);
    close(abandoned.work_fd);
    abandoned.work_fd = -1;
    assert_int_equal(sb_draft_begin(&job, f->data_dir, &other), 0);
    sb_draft_end(&other);
    assert_int_equal(access(live.work_path, F_OK), 0);
    assert_int_equal(access(abandoned.work_path, F_OK), -1);
    sb_draft_end(&abandoned);
    sb_draft_end(&live);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(names_are_checked_before_they_reach_a_path),
        CASE(a_newer_format_is_refused),
        CASE(a_pin_keeps_content_until_its_state_folder_goes),
        CASE(an_abandoned_draft_is_swept_and_a_live_one_is_not),
    };
    return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
