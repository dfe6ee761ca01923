#include "sandbox/image/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RESOLVE_ATTEMPTS 1000

void sb_tree_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

static int open_in_root(int root_fd, const char *path, unsigned flags, unsigned resolve)
{
    struct open_how how = {.flags = flags | O_CLOEXEC,
                           .resolve = resolve | RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    /* A rename or mount anywhere on the machine makes the kernel give up on a path with "..". */
    for (int attempt = 0; attempt < RESOLVE_ATTEMPTS; attempt++) {
#ifdef SB_TREE_IN_POD
        /* gVisor lacks openat2, and a link can lead nowhere but into the pod's own image. */
        long fd = openat(root_fd, *path ? path : ".", (int)how.flags);
#else
        long fd = syscall(SYS_openat2, root_fd, *path ? path : ".", &how, sizeof how);
#endif
        if (fd >= 0)
            return (int)fd;
        if (errno != EAGAIN)
            break;
    }
    return -errno;
}

int sb_tree_open_folder(int root_fd, const char *path)
{
    return open_in_root(root_fd, path, O_DIRECTORY, 0);
}

int sb_tree_open_folder_without_links(int root_fd, const char *path)
{
    return open_in_root(root_fd, path, O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

int sb_tree_open_file(int root_fd, const char *path)
{
    /* Opening a device or a FIFO has effects of its own, so the type is checked first. */
    SB_TREE_FD handle = open_in_root(root_fd, path, O_PATH, 0);
    struct stat status;
    if (handle < 0)
        return handle;
    if (fstat(handle, &status) < 0 || !S_ISREG(status.st_mode))
        return -EINVAL;
    return open_in_root(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
}

/* Links can make a short path end far down, so the depth is counted on the way back up. */
static int check_room_below(int root_fd, int folder_fd)
{
    struct stat root, ancestor;
    char up[SB_TREE_MAX_DEPTH * 3 + 2] = ".";
    if (fstat(root_fd, &root) < 0)
        return -errno;
    for (size_t depth = 0; depth < SB_TREE_MAX_DEPTH; depth++) {
        if (fstatat(folder_fd, up, &ancestor, 0) < 0)
            return -errno;
        if (ancestor.st_dev == root.st_dev && ancestor.st_ino == root.st_ino)
            return 0;
        memcpy(up + 1 + depth * 3, "/..", 4);
    }
    return -ENAMETOOLONG;
}

static int make_folder(int root_fd, int parent_fd, const char *name)
{
    int result = check_room_below(root_fd, parent_fd);
    if (result < 0)
        return result;
    if (mkdirat(parent_fd, name, 0755) < 0 || fchmodat(parent_fd, name, 0755, 0) < 0)
        return -errno;
    return sb_tree_open_folder_without_links(parent_fd, name);
}

int sb_tree_make_folders(int root_fd, const char *path)
{
    int fd = sb_tree_open_folder(root_fd, path);
    if (fd != -ENOENT)
        return fd;
    char prefix[PATH_MAX];
    if (strlen(path) >= sizeof prefix)
        return -ENAMETOOLONG;
    fd = sb_tree_open_folder(root_fd, "");
    for (size_t start = strspn(path, "/"); fd >= 0 && path[start];) {
        size_t end = start + strcspn(path + start, "/");
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, path);
        SB_TREE_FD parent = fd;
        fd = sb_tree_open_folder(root_fd, prefix);
        if (fd == -ENOENT)
            fd = make_folder(root_fd, parent, prefix + start);
        start = end + strspn(path + end, "/");
    }
    return fd;
}

static int is_real_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

int sb_tree_list(int folder_fd, sb_tree_names *out)
{
    struct dirent **entries;
    int count = scandirat(folder_fd, ".", &entries, is_real_entry, by_bytes);
    if (count < 0)
        return -errno;
    char **items = calloc((size_t)count + 1, sizeof *items);
    for (int i = 0; i < count; i++) {
        /* Each record is its own allocation, and becomes the string that it holds. */
        if (items)
            items[i] = memmove(entries[i], entries[i]->d_name, strlen(entries[i]->d_name) + 1);
        else
            free(entries[i]);
    }
    free(entries);
    if (!items)
        return -ENOMEM;
    *out = (sb_tree_names){.items = items, .count = (size_t)count};
    return 0;
}

void sb_tree_names_free(sb_tree_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
    *names = (sb_tree_names){0};
}

int sb_tree_empty(int folder_fd)
{
    SB_TREE_NAMES names = {0};
    int result = sb_tree_list(folder_fd, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = sb_tree_remove(folder_fd, names.items[i]);
    return result;
}

int sb_tree_remove(int folder_fd, const char *name)
{
    if (strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
        return -EINVAL;
    if (unlinkat(folder_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -errno;
    SB_TREE_FD inner = sb_tree_open_folder_without_links(folder_fd, name);
    int result = inner < 0 ? inner : sb_tree_empty(inner);
    if (result == 0 && unlinkat(folder_fd, name, AT_REMOVEDIR) < 0)
        result = -errno;
    return result == -ENOENT ? 0 : result;
}

int sb_tree_read(int root_fd, const char *path, size_t max_bytes, char **out, size_t *size)
{
    SB_TREE_FD fd = sb_tree_open_file(root_fd, path);
    struct stat status;
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return -errno;
    size_t wanted = (size_t)status.st_size;
    if (wanted > max_bytes)
        return -EFBIG;
    char *data = calloc(1, wanted + 1);
    if (!data)
        return -ENOMEM;
    if (read(fd, data, wanted) != status.st_size) {
        free(data);
        return -EIO;
    }
    *out = data;
    *size = wanted;
    return 0;
}

int sb_tree_read_json(int root_fd, const char *path, size_t max_bytes, json_t **out)
{
    char *text = NULL;
    size_t size = 0;
    int result = sb_tree_read(root_fd, path, max_bytes, &text, &size);
    if (result < 0)
        return result;
    json_t *value = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
    free(text);
    if (!value)
        return -EPROTO;
    *out = value;
    return 0;
}

int sb_tree_write(int folder_fd, const char *name, const void *data, size_t size)
{
    int result = sb_tree_remove(folder_fd, name);
    if (result < 0)
        return result;
    SB_TREE_FD fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || fchmod(fd, 0644) < 0)
        return -errno;
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written < 0)
            return -errno;
        done += (size_t)written;
    }
    return 0;
}

int sb_tree_list_path(const char *path, sb_tree_names *out)
{
    SB_TREE_FD folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? -errno : sb_tree_list(folder, out);
}
