#include "sandbox/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"

#define ENTRY_BYTES 256 /* What an entry counts for, beside its blocks. */
#define CHUNK_BYTES ((off_t)64 << 20)

typedef struct {
    sb_copy *copy;
    int root;       /* Of the copy. */
    json_t *linked; /* By inode: the path of the first copy of a file with several names. */
    char path[PATH_MAX];
} walk;

static int charge(walk *self, int64_t bytes)
{
    self->copy->bytes += bytes;
    return self->copy->bytes > self->copy->most_bytes ? -EFBIG : 0;
}

static int copy_range(walk *self, int from, int to, off_t start, off_t end)
{
    while (start < end) {
        size_t size = (size_t)(end - start < CHUNK_BYTES ? end - start : CHUNK_BYTES);
        off_t target = start;
        /* The first shares blocks where it can, but works within one file system only. */
        ssize_t moved = copy_file_range(from, &start, to, &target, size, 0);
        if (moved < 0 && lseek(to, start, SEEK_SET) >= 0)
            moved = sendfile(to, from, &start, size);
        if (moved <= 0)
            return moved < 0 ? -errno : 0;
        if (charge(self, moved) < 0)
            return -EFBIG;
    }
    return 0;
}

static int copy_content(walk *self, int from, int to, off_t size)
{
    for (off_t start = 0, end = 0; end < size && (start = lseek(from, end, SEEK_DATA)) >= 0;) {
        end = lseek(from, start, SEEK_HOLE);
        int result = end <= start ? -EAGAIN : copy_range(self, from, to, start, end);
        if (result < 0)
            return result;
    }
    return ftruncate(to, size) < 0 ? -errno : 0;
}

/* The mode comes after the owner, whose change clears the set-id bits. */
static int copy_attributes(const walk *self, int to, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    return fchown(to, self->copy->user, self->copy->group) < 0 ||
                   fchmod(to, status->st_mode & ALLPERMS) < 0 || futimens(to, times) < 0
               ? -errno
               : 0;
}

static int copy_file(walk *self, int from, int folder, const char *name, const struct stat *status)
{
    char inode[32];
    snprintf(inode, sizeof inode, "%llu", (unsigned long long)status->st_ino);
    const char *first = json_string_value(json_object_get(self->linked, inode));
    if (first)
        return linkat(self->root, first, folder, name, 0) < 0 ? -errno : 0;
    if (status->st_nlink > 1)
        json_object_set_new(self->linked, inode, json_string_nocheck(self->path + 1));
    SB_TREE_FD to = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int result = to < 0 ? -errno : copy_content(self, from, to, status->st_size);
    return result < 0 ? result : copy_attributes(self, to, status);
}

static int copy_link(const walk *self, int from, int to, const char *name)
{
    char target[PATH_MAX] = "";
    struct stat status;
    return readlinkat(from, name, target, sizeof target - 1) < 0 ||
                   fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
                   symlinkat(target, to, name) < 0 ||
                   fchownat(to, name, self->copy->user, self->copy->group, AT_SYMLINK_NOFOLLOW) <
                       0 ||
                   utimensat(to, name, (struct timespec[]){status.st_atim, status.st_mtim},
                             AT_SYMLINK_NOFOLLOW) < 0
               ? -errno
               : 0;
}

static int copy_pipe(const walk *self, int to, const char *name, const struct stat *status)
{
    SB_TREE_FD made = mkfifoat(to, name, 0600) < 0
                          ? -1
                          : openat(to, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return made < 0 ? -errno : copy_attributes(self, made, status);
}

static int copy_folder(walk *self, int from, int to, int depth);

/* What an entry is, is asked of the open file, so replacing it meanwhile gains nothing. The gateway
 * can write to a new volume, so no link is followed on that side either. */
static int copy_entry(walk *self, int from, int to, const char *name, int depth)
{
    SB_TREE_FD source = openat(from, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (source < 0 && errno == ELOOP)
        return copy_link(self, from, to, name);
    if (source < 0)
        return errno == ENOENT || errno == ENXIO ? 0 : -errno;
    struct stat status;
    if (fstat(source, &status) < 0)
        return -errno;
    if (S_ISREG(status.st_mode))
        return copy_file(self, source, to, name, &status);
    if (S_ISFIFO(status.st_mode))
        return copy_pipe(self, to, name, &status);
    if (!S_ISDIR(status.st_mode))
        return 0;
    SB_TREE_FD folder = mkdirat(to, name, 0700) < 0
                            ? -1
                            : openat(to, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int result = folder < 0 ? -errno : copy_folder(self, source, folder, depth + 1);
    return result < 0 ? result : copy_attributes(self, folder, &status);
}

/* After a failure, the walk's path names the entry that caused it. */
static int copy_folder(walk *self, int from, int to, int depth)
{
    /* The copy lies two folders down in what is removed with it. */
    if (depth >= SB_TREE_MAX_DEPTH - 2)
        return -ENAMETOOLONG;
    SB_TREE_NAMES names = {0};
    size_t size = strlen(self->path), room = sizeof self->path - size;
    int result = sb_tree_list(from, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        if ((size_t)snprintf(self->path + size, room, "/%s", names.items[i]) >= room)
            return -ENAMETOOLONG;
        result = charge(self, ENTRY_BYTES);
        if (result == 0)
            result = copy_entry(self, from, to, names.items[i], depth);
    }
    if (result == 0)
        self->path[size] = 0;
    return result;
}

int sb_copy_tree(sb_copy *copy, int from, int to, sb_error *error)
{
    json_auto_t *linked = json_object();
    walk self = {.copy = copy, .root = to, .linked = linked};
    copy->bytes = 0;
    int result = linked ? copy_folder(&self, from, to, 0) : -ENOMEM;
    struct stat status;
    if (result == 0)
        result = fstat(from, &status) < 0 ? -errno : copy_attributes(&self, to, &status);
    return result < 0 ? sb_fail_call(error, result, "cannot copy /workspace%.1000s", self.path) : 0;
}
