/* Looking at the workspace. */
#include "sandbox/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/workspace_walk.h"

/* Of one folder. With more, or one that grows for ever, a listing gives -E2BIG. */
#define MAX_SCANNED_NAMES 10000000
/* Links in one listing are followed for this long. The rest are shown as SB_FILE_OTHER. */
#define LINK_BUDGET_S 2
#define MAX_TIME_S 253402300799 /* The end of the year 9999. */

void sb_file_release(sb_file *file)
{
    free(file->name);
    free(file->link_target);
    *file = (sb_file){0};
}

void sb_listing_release(sb_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        sb_file_release(&listing->files[i]);
    free(listing->files);
    *listing = (sb_listing){0};
}

static void take_status(sb_file *file, const struct stat *status)
{
    file->type = S_ISREG(status->st_mode)   ? SB_FILE_REGULAR
                 : S_ISDIR(status->st_mode) ? SB_FILE_FOLDER
                                            : SB_FILE_OTHER;
    file->permissions = status->st_mode & 0777;
    file->size = file->type == SB_FILE_REGULAR ? status->st_size : 0;
    /* The sandbox can set any time. */
    int64_t seconds = status->st_mtim.tv_sec;
    seconds = seconds < 0 ? 0 : seconds > MAX_TIME_S ? MAX_TIME_S : seconds;
    file->modified_unix_us = seconds * 1000000 + status->st_mtim.tv_nsec / 1000;
    const uint64_t parts[] = {status->st_ino, (uint64_t)status->st_size,
                              (uint64_t)status->st_ctim.tv_sec, (uint64_t)status->st_ctim.tv_nsec};
    file->version = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        file->version = (file->version ^ parts[i]) * 0x9E3779B97F4A7C15U;
        file->version ^= file->version >> 32;
    }
}

int sb_file_describe(const char *path, const struct stat *status, sb_file *out)
{
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    char *name = strndup(path + start, end - start);
    if (!name)
        return -ENOMEM;
    *out = (sb_file){.name = name};
    take_status(out, status);
    return 0;
}

/* For a file that was described as a link. A link that leads nowhere stays as it is. */
static void look_through(int root, const char *path, sb_file *file)
{
    SB_PLACE_AUTO(end);
    if (sb_workspace_walk(root, path, SB_WALK_FOLLOW, &end) == 0 && end.exists)
        take_status(file, &end.status);
}

static char *read_link(int folder, const char *name)
{
    char target[PATH_MAX];
    ssize_t size = readlinkat(folder, name, target, sizeof target);
    return size < 0 ? NULL : strndup(target, (size_t)size);
}

int sb_workspace_stat(int root, const char *path, sb_file *out)
{
    SB_PLACE_AUTO(place);
    int result = sb_workspace_walk(root, path, 0, &place);
    if (result == 0)
        result = place.exists ? sb_file_describe(path, &place.status, out) : -ENOENT;
    if (result == 0 && S_ISLNK(place.status.st_mode)) {
        out->link_target = read_link(place.folder, place.name);
        look_through(root, path, out);
    }
    return result;
}

static bool is_openable(const struct stat *status)
{
    return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode);
}

int sb_workspace_open(int root, const char *path, sb_file *out)
{
    SB_PLACE_AUTO(place);
    int result = sb_workspace_walk(root, path, SB_WALK_FOLLOW, &place);
    if (result < 0)
        return result;
    if (!place.exists || !is_openable(&place.status))
        return place.exists ? -ENXIO : -ENOENT;
    /* The name may be a link or a FIFO by now. Neither is followed or waited for. */
    int fd =
        openat(place.folder, place.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    struct stat status;
    result = fstat(fd, &status) < 0 ? -errno
             : is_openable(&status) ? sb_file_describe(path, &status, out)
                                    : -ENXIO;
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const sb_file *)a)->name, ((const sb_file *)b)->name);
}

static void keep_first(sb_listing *listing, size_t limit)
{
    qsort(listing->files, listing->count, sizeof *listing->files, by_name);
    for (; listing->count > limit; listing->more = true)
        sb_file_release(&listing->files[--listing->count]);
}

/* Holds at most twice `limit` names, however many the folder has. */
static int gather_names(DIR *folder, const char *after, size_t limit, sb_listing *listing)
{
    for (size_t scanned = 0; scanned < MAX_SCANNED_NAMES; scanned++) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            int result = -errno;
            keep_first(listing, limit);
            return result;
        }
        const char *name = entry->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, after) <= 0 ||
            (listing->more && strcmp(name, listing->files[limit - 1].name) > 0))
            continue;
        if (!(listing->files[listing->count].name = strdup(name)))
            return -ENOMEM;
        if (++listing->count == 2 * limit)
            keep_first(listing, limit);
    }
    return -E2BIG;
}

/* An entry that has vanished stays, as SB_FILE_OTHER, so that the page still ends where it did. */
static void describe_entries(int root, const char *path, int folder, sb_listing *listing)
{
    time_t deadline = sb_workspace_now_s() + LINK_BUDGET_S;
    for (size_t i = 0; i < listing->count; i++) {
        sb_file *file = &listing->files[i];
        struct stat status;
        file->type = SB_FILE_OTHER;
        if (fstatat(folder, file->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        take_status(file, &status);
        if (!S_ISLNK(status.st_mode))
            continue;
        file->link_target = read_link(folder, file->name);
        char whole[PATH_MAX + NAME_MAX + 2];
        snprintf(whole, sizeof whole, "%s/%s", *path ? path : ".", file->name);
        if (sb_workspace_now_s() <= deadline)
            look_through(root, whole, file);
    }
}

int sb_workspace_list(int root, const char *path, const char *after, size_t limit, sb_listing *out)
{
    if (limit == 0)
        return -EINVAL;
    sb_file self = {0};
    int fd = sb_workspace_open(root, path, &self);
    if (fd < 0)
        return fd == -ENXIO ? -ENOTDIR : fd;
    sb_file_release(&self);
    DIR *folder = fdopendir(fd);
    if (!folder) {
        int result = -errno;
        close(fd);
        return result;
    }
    sb_listing listing = {.files = calloc(limit, 2 * sizeof *listing.files)};
    int result =
        listing.files ? gather_names(folder, after ? after : "", limit, &listing) : -ENOMEM;
    if (result == 0) {
        describe_entries(root, path, fd, &listing);
        *out = listing;
    } else {
        sb_listing_release(&listing);
    }
    closedir(folder);
    return result;
}
