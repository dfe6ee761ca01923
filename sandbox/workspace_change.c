/* Making, renaming and removing in the workspace. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/workspace_walk.h"

/* Folders that a removal holds open. Deeper ones are moved up to the top, and removed there. */
#define MAX_REMOVAL_DEPTH 32
#define MAX_REMOVAL_S 60

static bool is_workspace(const sb_place *place)
{
    return strcmp(place->name, ".") == 0;
}

int sb_workspace_make_folder(int root, const char *path, sb_file *out)
{
    SB_PLACE_AUTO(place);
    int result = sb_workspace_walk(root, path, SB_WALK_MAKE, &place);
    if (result == 0)
        result = sb_place_make_folder(root, place.folder, place.name);
    return result < 0 ? result : sb_workspace_stat(root, path, out);
}

int sb_workspace_rename(int root, const char *from, const char *to, sb_file *out)
{
    SB_PLACE_AUTO(source);
    SB_PLACE_AUTO(target);
    int result = sb_workspace_walk(root, from, 0, &source);
    if (result == 0)
        result = source.exists ? sb_workspace_walk(root, to, SB_WALK_MAKE, &target) : -ENOENT;
    if (result < 0)
        return result;
    if (is_workspace(&source) || is_workspace(&target))
        return -EBUSY;
    if (renameat(source.folder, source.name, target.folder, target.name) < 0)
        return -errno;
    if ((result = sb_place_sync(root, target.folder)) < 0 ||
        (result = sb_place_sync(root, source.folder)) < 0)
        return result;
    return sb_workspace_stat(root, to, out);
}

typedef struct {
    int top; /* The folder that is being removed. */
    unsigned long moved;
    time_t deadline;
} removal;

static int move_up(removal *job, int parent, const char *name)
{
    char passing[48];
    snprintf(passing, sizeof passing, ".cellgate-removing-%lu", job->moved++);
    if (renameat(parent, name, job->top, passing) == 0)
        return 0;
    /* The name is taken, and the caller's next pass tries another. */
    return errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR ? 0 : -errno;
}

static int remove_entry(removal *job, int parent, const char *name, unsigned depth);

/* One pass. What the sandbox changes meanwhile is left for the next. */
static int empty_folder(removal *job, int parent, const char *name, unsigned depth)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -errno;
    DIR *folder = fdopendir(fd);
    if (!folder) {
        close(fd);
        return -ENOMEM;
    }
    (void)fchmod(fd, 0700); /* Tools leave read-only folders. If this fails, unlinking says why. */
    if (depth == 0)
        job->top = fd;
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            result = remove_entry(job, fd, entry->d_name, depth + 1);
    closedir(folder);
    return result;
}

static int remove_entry(removal *job, int parent, const char *name, unsigned depth)
{
    while (sb_workspace_now_s() <= job->deadline) {
        if (unlinkat(parent, name, 0) == 0 ||
            (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0) || errno == ENOENT)
            return 0;
        if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
            return -errno;
        int result = depth == MAX_REMOVAL_DEPTH ? move_up(job, parent, name)
                                                : empty_folder(job, parent, name, depth);
        if (result < 0)
            return result;
    }
    return -EAGAIN;
}

int sb_workspace_remove(int root, const char *path, bool recursive)
{
    SB_PLACE_AUTO(place);
    int result = sb_workspace_walk(root, path, 0, &place);
    if (result < 0)
        return result;
    if (!place.exists || is_workspace(&place))
        return place.exists ? -EBUSY : -ENOENT;
    removal job = {.top = -1, .deadline = sb_workspace_now_s() + MAX_REMOVAL_S};
    int flags = S_ISDIR(place.status.st_mode) ? AT_REMOVEDIR : 0;
    if (recursive)
        result = remove_entry(&job, place.folder, place.name, 0);
    else if (unlinkat(place.folder, place.name, flags) < 0)
        result = -errno;
    return result < 0 ? result : sb_place_sync(root, place.folder);
}
