#include "sandbox/image/store.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/layout.h"
#include "sandbox/image/tree.h"

#define SYSTEM_DATA_DIR "/var/lib/cellgate"
#define MANIFEST_MAX_BYTES (32u << 20)

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

size_t sb_data_dirs(const char *data_dir, char out[SB_DATA_DIRS_MAX][PATH_MAX])
{
    const char *only = data_dir ? data_dir : setting("CELLGATE_DATA_DIR");
    const char *shared = setting("XDG_DATA_HOME"), *home = setting("HOME");
    size_t count = 0;
    if (!only && geteuid() != 0 && shared)
        snprintf(out[count++], PATH_MAX, "%s/cellgate", shared);
    else if (!only && geteuid() != 0 && home)
        snprintf(out[count++], PATH_MAX, "%s/.local/share/cellgate", home);
    snprintf(out[count++], PATH_MAX, "%s", only ? only : SYSTEM_DATA_DIR);
    return count;
}

bool sb_image_name_is_valid(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return isalnum((unsigned char)*name) && !name[size] && size < SB_IMAGE_ID_SIZE - 1;
}

bool sb_image_id_is_valid(const char *id)
{
    size_t size = strspn(id, "0123456789abcdef");
    return size == SB_IMAGE_ID_SIZE - 1 && !id[size];
}

int sb_image_name_resolve(int images_fd, const char *name, char id[SB_IMAGE_ID_SIZE])
{
    char link[PATH_MAX], target[PATH_MAX] = "";
    snprintf(link, sizeof link, "names/%s", name);
    if (readlinkat(images_fd, link, target, sizeof target - 1) < 0)
        return errno == EINVAL ? -EPROTO : -errno;
    if (strncmp(target, "../", 3) != 0 || !sb_image_id_is_valid(target + 3))
        return -EPROTO;
    memcpy(id, target + 3, SB_IMAGE_ID_SIZE);
    return 0;
}

int sb_images_lock(int images_fd)
{
    /* Anyone who can open a file can hold its lock, so only the store's owner can open this. */
    int fd = openat(images_fd, ".lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
        return fd;
    int result = -errno;
    close(fd);
    return result;
}

static int open_in(const char *data_dir, const char *name_or_id, sb_image *out)
{
    char path[PATH_MAX], images[PATH_MAX];
    sb_image image = {0};
    if (snprintf(path, sizeof path, "%s/images", data_dir) >= PATH_MAX)
        return -ENAMETOOLONG;
    SB_TREE_FD fd = realpath(path, images) ? open(images, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return -errno;
    int result = 0;
    if (sb_image_id_is_valid(name_or_id))
        memcpy(image.id, name_or_id, sizeof image.id);
    else if ((result = sb_image_name_resolve(fd, name_or_id, image.id)) < 0)
        return result;
    if (snprintf(image.rootfs, PATH_MAX, "%s/%s/rootfs", images, image.id) >= PATH_MAX)
        return -ENAMETOOLONG;

    json_auto_t *manifest = NULL;
    snprintf(path, sizeof path, "%s/image.json", image.id);
    if ((result = sb_tree_read_json(fd, path, MANIFEST_MAX_BYTES, &manifest)) < 0)
        return result;
    if (json_integer_value(json_object_get(manifest, "format")) != SB_IMAGE_FORMAT ||
        !json_is_object(json_object_get(manifest, "env")) ||
        !json_is_object(json_object_get(manifest, "kernels")))
        return -EPROTO;
    image.manifest = json_incref(manifest);
    *out = image;
    return 0;
}

int sb_image_open(const char *data_dir, const char *name_or_id, sb_image *out)
{
    if (!sb_image_name_is_valid(name_or_id) && !sb_image_id_is_valid(name_or_id))
        return -EINVAL;
    char folders[SB_DATA_DIRS_MAX][PATH_MAX];
    size_t count = sb_data_dirs(data_dir, folders);
    for (size_t i = 0; i < count; i++) {
        int result = open_in(folders[i], name_or_id, out);
        /* A service that dropped to its own user may still have another's HOME. */
        if (result != -ENOENT && (result != -EACCES || i + 1 == count))
            return result;
    }
    return -ENOENT;
}

void sb_image_close(sb_image *image)
{
    json_decref(image->manifest);
    image->manifest = NULL;
}

static int set_pin(const sb_image *image, const char *state_dir, bool wanted)
{
    char images[PATH_MAX], target[PATH_MAX], pin[PATH_MAX], name[SB_IMAGE_ID_SIZE];
    unsigned char digest[crypto_hash_sha256_BYTES];
    if (!realpath(state_dir, target))
        return -errno;
    crypto_hash_sha256(digest, (const unsigned char *)target, strlen(target));
    sodium_bin2hex(name, sizeof name, digest, sizeof digest);
    snprintf(pin, sizeof pin, "%s/pins/%s", image->id, name);
    if (snprintf(images, sizeof images, "%s/../..", image->rootfs) >= PATH_MAX)
        return -ENAMETOOLONG;

    SB_TREE_FD fd = open(images, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    SB_TREE_FD lock = sb_images_lock(fd);
    if (lock < 0)
        return lock;
    int result = wanted ? symlinkat(target, fd, pin) : unlinkat(fd, pin, 0);
    return result < 0 && errno != EEXIST ? -errno : 0;
}

int sb_image_pin(const sb_image *image, const char *state_dir)
{
    int result = set_pin(image, state_dir, true);
    return result == -EACCES || result == -EROFS || result == -EPERM ? 0 : result;
}

void sb_image_unpin(const sb_image *image, const char *state_dir)
{
    (void)set_pin(image, state_dir, false); /* A pin that stays only keeps content longer. */
}
