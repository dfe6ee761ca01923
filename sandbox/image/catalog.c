#include "sandbox/image/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "sandbox/image/digest.h"
#include "sandbox/image/kernelspecs.h"
#include "sandbox/image/layout.h"
#include "sandbox/image/normalise.h"
#include "sandbox/image/store.h"
#include "sandbox/image/tree.h"

#define DRAFT_PREFIX ".new-"
#define TRASH_PREFIX ".old-"

static int open_images(const char *data_dir)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/images", data_dir) >= PATH_MAX)
        return -ENAMETOOLONG;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int list_folder(int images_fd, const char *path, sb_tree_names *out)
{
    SB_TREE_FD folder = sb_tree_open_folder(images_fd, path);
    if (folder < 0)
        return folder == -ENOENT ? 0 : folder;
    return sb_tree_list(folder, out);
}

static json_t *path_value(const char *path)
{
    json_t *value = json_string(path);
    return value ? value : json_string("(a path that is not UTF-8)");
}

static int add_names(int images_fd, const char *id, json_t *array)
{
    SB_TREE_NAMES names = {0};
    int result = list_folder(images_fd, "names", &names);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        char target[SB_IMAGE_ID_SIZE];
        if (sb_image_name_resolve(images_fd, names.items[i], target) == 0 && !strcmp(target, id) &&
            json_array_append_new(array, path_value(names.items[i])) < 0)
            result = -ENOMEM;
    }
    return result;
}

static int add_state_folders(int images_fd, const char *id, json_t *array)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/pins", id);
    SB_TREE_NAMES pins = {0};
    int result = list_folder(images_fd, path, &pins);
    for (size_t i = 0; result == 0 && i < pins.count; i++) {
        char target[PATH_MAX] = "";
        snprintf(path, sizeof path, "%s/pins/%s", id, pins.items[i]);
        /* A folder that we may not look at may still exist. */
        if (readlinkat(images_fd, path, target, sizeof target - 1) > 0 &&
            (access(target, F_OK) == 0 || errno != ENOENT) &&
            json_array_append_new(array, path_value(target)) < 0)
            result = -ENOMEM;
    }
    return result;
}

static int add_users(int images_fd, const char *id, json_t *array)
{
    int result = add_names(images_fd, id, array);
    return result < 0 ? result : add_state_folders(images_fd, id, array);
}

static void random_name(const char *prefix, char out[32])
{
    unsigned char bytes[8];
    char hex[sizeof bytes * 2 + 1];
    randombytes_buf(bytes, sizeof bytes);
    snprintf(out, 32, "%s%s", prefix, sodium_bin2hex(hex, sizeof hex, bytes, sizeof bytes));
}

static bool is_garbage(int images_fd, const char *entry)
{
    if (!strncmp(entry, DRAFT_PREFIX, strlen(DRAFT_PREFIX))) {
        SB_TREE_FD draft = sb_tree_open_folder(images_fd, entry);
        return draft >= 0 && flock(draft, LOCK_EX | LOCK_NB) == 0;
    }
    json_auto_t *users = json_array();
    return users && sb_image_id_is_valid(entry) && add_users(images_fd, entry, users) == 0 &&
           json_array_size(users) == 0;
}

/* Renaming first keeps the lock short, and never leaves half an image under its id. */
static int move_garbage_aside(int images_fd)
{
    SB_TREE_FD lock = sb_images_lock(images_fd);
    SB_TREE_NAMES entries = {0};
    int result = lock < 0 ? lock : sb_tree_list(images_fd, &entries);
    for (size_t i = 0; result == 0 && i < entries.count; i++) {
        char trash[32];
        random_name(TRASH_PREFIX, trash);
        if (is_garbage(images_fd, entries.items[i]) &&
            renameat(images_fd, entries.items[i], images_fd, trash) < 0)
            result = -errno;
    }
    return result;
}

static int collect_garbage(int images_fd)
{
    SB_TREE_NAMES entries = {0};
    int result = move_garbage_aside(images_fd);
    if (result == 0)
        result = sb_tree_list(images_fd, &entries);
    for (size_t i = 0; result == 0 && i < entries.count; i++)
        if (!strncmp(entries.items[i], TRASH_PREFIX, strlen(TRASH_PREFIX)))
            result = sb_tree_remove(images_fd, entries.items[i]);
    return result;
}

static json_t *describe(const char *data_dir, const char *id)
{
    __attribute__((cleanup(sb_image_close))) sb_image image = {0};
    int result = sb_image_open(data_dir, id, &image);
    if (result < 0)
        return json_pack("{ssss}", "id", id, "error",
                         result == -EPROTO ? "damaged, or made by a newer cellgate"
                                           : strerror(-result));
    json_t *kernels = json_array(), *spec;
    const char *name;
    json_object_foreach (json_object_get(image.manifest, "kernels"), name, spec)
        json_array_append_new(kernels, json_string(name));
    return json_pack("{sssO?sO?so}", "id", id, "created_at",
                     json_object_get(image.manifest, "created_at"), "size_bytes",
                     json_object_get(image.manifest, "size_bytes"), "kernels", kernels);
}

static int add_rows(const char *data_dir, int images_fd, const char *id, json_t *rows)
{
    json_auto_t *names = json_array(), *used_by = json_array(), *facts = describe(data_dir, id);
    int result = add_names(images_fd, id, names);
    if (result == 0)
        result = add_state_folders(images_fd, id, used_by);
    for (size_t i = 0; result == 0 && (i == 0 || i < json_array_size(names)); i++) {
        json_auto_t *row = json_pack("{sO?sOso}", "name", json_array_get(names, i), "used_by",
                                     used_by, "data_dir", path_value(data_dir));
        if (json_object_update(row, facts) < 0 || json_array_append(rows, row) < 0)
            result = -ENOMEM;
    }
    return result;
}

int sb_catalog_list(const char *data_dir, json_t **out)
{
    char folders[SB_DATA_DIRS_MAX][PATH_MAX];
    size_t count = sb_data_dirs(data_dir, folders);
    json_auto_t *rows = json_array();
    for (size_t folder = 0; folder < count; folder++) {
        SB_TREE_FD images = open_images(folders[folder]);
        SB_TREE_NAMES entries = {0};
        int result = images < 0 ? images : sb_tree_list(images, &entries);
        for (size_t i = 0; result == 0 && i < entries.count; i++)
            if (sb_image_id_is_valid(entries.items[i]))
                result = add_rows(folders[folder], images, entries.items[i], rows);
        if (result < 0 && result != -ENOENT)
            return result;
    }
    *out = json_incref(rows);
    return rows ? 0 : -ENOMEM;
}

static int drop_name(int images_fd, const char *name, json_t *kept_for)
{
    SB_TREE_FD lock = sb_images_lock(images_fd);
    char id[SB_IMAGE_ID_SIZE], link[PATH_MAX];
    int result = lock < 0 ? lock : sb_image_name_resolve(images_fd, name, id);
    if (result < 0)
        return result;
    snprintf(link, sizeof link, "names/%s", name);
    return unlinkat(images_fd, link, 0) < 0 ? -errno : add_users(images_fd, id, kept_for);
}

int sb_catalog_remove(const char *data_dir, const char *name, json_t **kept_for)
{
    if (!sb_image_name_is_valid(name))
        return -EINVAL;
    char folders[SB_DATA_DIRS_MAX][PATH_MAX];
    sb_data_dirs(data_dir, folders);
    SB_TREE_FD images = open_images(folders[0]);
    json_auto_t *users = json_array();
    int result = images < 0 ? images : drop_name(images, name, users);
    if (result == 0)
        result = collect_garbage(images);
    if (result == 0)
        *kept_for = json_incref(users);
    return result;
}

static int make_store(const char *data_dir)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/images/names/", data_dir) >= PATH_MAX)
        return -ENAMETOOLONG;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0755) == 0 ? chmod(path, 0755) < 0 : errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return open_images(data_dir);
}

/* The draft's own lock tells a running job from one that was interrupted. */
static int make_work_folder(sb_draft *draft)
{
    SB_TREE_FD lock = sb_images_lock(draft->images_fd);
    if (lock < 0)
        return lock;
    random_name(DRAFT_PREFIX, draft->work_name);
    if (mkdirat(draft->images_fd, draft->work_name, 0700) < 0)
        return -errno;
    if ((draft->work_fd = sb_tree_open_folder(draft->images_fd, draft->work_name)) < 0)
        return draft->work_fd;
    if (flock(draft->work_fd, LOCK_EX) < 0)
        return -errno;
    draft->root_fd = sb_tree_make_folders(draft->work_fd, "image/rootfs");
    return draft->root_fd < 0 ? draft->root_fd : 0;
}

int sb_draft_begin(sb_image_job *job, const char *data_dir, sb_draft *out)
{
    char folders[SB_DATA_DIRS_MAX][PATH_MAX];
    sb_data_dirs(data_dir, folders);
    *out = (sb_draft){.work_fd = -1, .root_fd = -1, .env = json_object()};
    out->images_fd = make_store(folders[0]);
    int result = out->images_fd < 0 ? out->images_fd : make_work_folder(out);
    if (result < 0)
        return sb_image_job_fail(job, result, "cannot write to %s: %s; choose another --data-dir",
                                 folders[0], strerror(-result));
    snprintf(out->work_path, sizeof out->work_path, "%s/images/%s", folders[0], out->work_name);
    return out->env ? 0 : -ENOMEM;
}

void sb_draft_end(sb_draft *draft)
{
    sb_tree_close(&draft->root_fd);
    sb_tree_close(&draft->work_fd);
    if (draft->work_fd >= 0)
        (void)collect_garbage(draft->images_fd); /* The next change tries again. */
    sb_tree_close(&draft->images_fd);
    json_decref(draft->env);
    *draft = (sb_draft){.images_fd = -1, .work_fd = -1, .root_fd = -1};
}

static int write_manifest(const sb_image_job *job, const sb_draft *draft, char id[SB_IMAGE_ID_SIZE])
{
    uint64_t size_bytes = 0;
    int result = sb_digest_image(draft->root_fd, draft->env, id, &size_bytes);
    if (result < 0)
        return result;
    SB_TREE_FD pins = sb_tree_make_folders(draft->work_fd, "image/pins");
    SB_TREE_FD image = pins < 0 ? pins : sb_tree_open_folder(draft->work_fd, "image");
    if (image < 0)
        return image;
    char created_at[32];
    time_t now = time(NULL);
    struct tm utc;
    strftime(created_at, sizeof created_at, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
    json_auto_t *manifest =
        json_pack("{sisssssIsOso}", "format", SB_IMAGE_FORMAT, "id", id, "created_at", created_at,
                  "size_bytes", (json_int_t)size_bytes, "env", draft->env, "kernels",
                  sb_kernelspecs_find(job, draft->root_fd, draft->env));
    char *text = json_dumps(manifest, JSON_COMPACT);
    result = text ? sb_tree_write(image, "image.json", text, strlen(text)) : -ENOMEM;
    free(text);
    return result;
}

static int publish(const sb_draft *draft, const char *id, const char *name)
{
    /* Content under an id is trusted from then on, so it must be on disk first. */
    if (syncfs(draft->root_fd) < 0)
        return -errno;
    SB_TREE_FD lock = sb_images_lock(draft->images_fd);
    SB_TREE_FD names = lock < 0 ? lock : sb_tree_open_folder(draft->images_fd, "names");
    if (names < 0)
        return names;
    if (renameat(draft->work_fd, "image", draft->images_fd, id) < 0 && errno != ENOTEMPTY &&
        errno != EEXIST)
        return -errno;
    char target[SB_IMAGE_ID_SIZE + 3];
    snprintf(target, sizeof target, "../%s", id);
    if (fsync(draft->images_fd) < 0 || symlinkat(target, draft->work_fd, "name") < 0 ||
        renameat(draft->work_fd, "name", names, name) < 0 || fsync(names) < 0)
        return -errno;
    return 0;
}

int sb_draft_commit(sb_image_job *job, const sb_draft *draft, const char *name)
{
    if (!sb_image_name_is_valid(name))
        return -EINVAL;
    sb_image_job_report(job, "Storing the image");
    int result = sb_image_normalise(job, draft->root_fd, draft->env);
    if (result < 0)
        return result;
    char id[SB_IMAGE_ID_SIZE];
    if ((result = write_manifest(job, draft, id)) == 0)
        result = publish(draft, id, name);
    if (result < 0)
        return sb_image_job_fail(job, result, "cannot store the image: %s", strerror(-result));
    return 0;
}
