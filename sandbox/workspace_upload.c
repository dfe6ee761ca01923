/* Writing a file of the workspace, all or nothing. */
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "sandbox/workspace_walk.h"

#define FILE_MODE 0644

static void choose_name(sb_upload *upload)
{
    unsigned char random[12];
    char hex[2 * sizeof random + 1];
    randombytes_buf(random, sizeof random);
    snprintf(upload->name, sizeof upload->name, ".cellgate-upload-%s",
             sodium_bin2hex(hex, sizeof hex, random, sizeof random));
}

static int find_target(int root, const char *path, unsigned flags, sb_place *place)
{
    size_t size = strlen(path);
    if (size && path[size - 1] == '/')
        return -EISDIR;
    int result = sb_workspace_walk(root, path, SB_WALK_FOLLOW | flags, place);
    return result == 0 && place->exists && S_ISDIR(place->status.st_mode) ? -EISDIR : result;
}

static bool can_fit(int folder, int64_t size)
{
    struct statvfs space;
    return size <= 0 || fstatvfs(folder, &space) < 0 || !space.f_blocks || !space.f_frsize ||
           (uint64_t)(size - 1) / space.f_frsize < space.f_bavail;
}

int sb_upload_open(int root, const char *path, int64_t size, sb_upload *out)
{
    SB_PLACE_AUTO(place);
    int result = find_target(root, path, SB_WALK_NEAR, &place);
    if (result < 0)
        return result;
    if (!can_fit(place.folder, size))
        return -ENOSPC;
    sb_upload upload = SB_NO_UPLOAD;
    upload.fd = openat(place.folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (upload.fd < 0 && errno == EOPNOTSUPP) { /* As on NFS. */
        choose_name(&upload);
        upload.fd =
            openat(place.folder, upload.name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
        upload.folder = place.folder;
    }
    if (upload.fd < 0)
        return -errno;
    if (upload.folder >= 0)
        place.folder = -1;
    *out = upload;
    return 0;
}

int sb_upload_write(sb_upload *upload, const char *data, size_t size)
{
    while (size) {
        ssize_t written = write(upload->fd, data, size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return -errno;
        data += written;
        size -= (size_t)written;
    }
    return 0;
}

/* 1 if the upload took the place itself, 0 if it has a passing name beside it. A link cannot
 * replace a file, but a rename can. */
static int give_name(sb_upload *upload, const sb_place *place)
{
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", upload->fd);
    if (linkat(AT_FDCWD, self, place->folder, place->name, AT_SYMLINK_FOLLOW) == 0)
        return 1;
    if (errno != EEXIST)
        return -errno;
    choose_name(upload);
    upload->folder = fcntl(place->folder, F_DUPFD_CLOEXEC, 0);
    if (upload->folder < 0 ||
        linkat(AT_FDCWD, self, upload->folder, upload->name, AT_SYMLINK_FOLLOW) < 0)
        return -errno;
    return 0;
}

int sb_upload_commit(sb_upload *upload, int root, const char *path, sb_file *out)
{
    SB_PLACE_AUTO(place);
    int result = find_target(root, path, SB_WALK_MAKE, &place);
    if (result < 0)
        return result;
    bool replaces = place.exists && S_ISREG(place.status.st_mode);
    /* The content is on the disk before the name is, so a crash leaves one whole version. */
    if (fchmod(upload->fd, replaces ? place.status.st_mode & 0777 : FILE_MODE) < 0 ||
        fsync(upload->fd) < 0)
        return -errno;
    result = upload->folder < 0 ? give_name(upload, &place) : 0;
    if (result < 0)
        return result;
    if (result == 0 && renameat(upload->folder, upload->name, place.folder, place.name) < 0)
        return -errno;
    upload->name[0] = 0;
    if ((result = sb_place_sync(root, place.folder)) < 0)
        return result;
    struct stat status;
    return fstat(upload->fd, &status) < 0 ? -errno : sb_file_describe(path, &status, out);
}

void sb_upload_close(sb_upload *upload)
{
    if (upload->folder >= 0) {
        if (upload->name[0])
            (void)unlinkat(upload->folder, upload->name, 0); /* The sandbox may have removed it. */
        close(upload->folder);
    }
    if (upload->fd >= 0)
        close(upload->fd);
    *upload = SB_NO_UPLOAD;
}
