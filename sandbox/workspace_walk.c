#include "sandbox/workspace_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "sandbox/stream.h"

#define MAX_LINKS 40
/* Each ".." walks down from the top again, so links full of them could cost millions of steps. */
#define MAX_STEPS 16384
#define FOLDER_MODE 0755

typedef struct {
    int root;
    sb_place *place;
    /* Where the walk is, as the sandbox spells it: "" for its root. `place->folder` is this folder
     * if it is in the workspace, and -1 in the two folders above from which a path leads back. */
    char here[PATH_MAX];
    char pending[2 * PATH_MAX];
    const char *rest; /* What is left of `pending`. */
    unsigned links;
} walk;

void sb_place_release(sb_place *place)
{
    if (place->folder >= 0)
        close(place->folder);
    place->folder = -1;
}

int sb_place_sync(int root, int folder)
{
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* A folder may be writable without being readable. */
    int result = (fd < 0 ? syncfs(root) : fsync(fd)) < 0 ? -errno : 0;
    if (fd >= 0)
        close(fd);
    return result;
}

int sb_place_make_folder(int root, int folder, const char *name)
{
    if (mkdirat(folder, name, FOLDER_MODE) < 0)
        return -errno;
    int made = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (made >= 0) {
        (void)fchmod(made, FOLDER_MODE); /* Its owner can use it either way. */
        close(made);
    }
    return sb_place_sync(root, folder);
}

/* Puts `path` in front of what is left. An absolute one starts again from the sandbox's root. */
static int prepend(walk *w, const char *path)
{
    size_t size = strlen(path), rest_size = strlen(w->rest);
    if (size + rest_size + 2 > sizeof w->pending)
        return -ENAMETOOLONG;
    memmove(w->pending + size + 1, w->rest, rest_size + 1);
    memcpy(w->pending, path, size);
    w->pending[size] = '/';
    w->rest = w->pending;
    if (path[0] == '/') {
        w->here[0] = 0;
        sb_place_release(w->place);
    }
    return 0;
}

static void skip_separators(walk *w)
{
    while (w->rest[0] == '/' || (w->rest[0] == '.' && (w->rest[1] == '/' || !w->rest[1])))
        w->rest++;
}

static int take_name(walk *w)
{
    size_t size = strcspn(w->rest, "/");
    if (size > NAME_MAX)
        return -ENAMETOOLONG;
    memcpy(w->place->name, w->rest, size);
    w->place->name[size] = 0;
    w->rest += size;
    skip_separators(w);
    return 0;
}

static int go_up(walk *w)
{
    char *slash = strrchr(w->here, '/');
    if (!slash)
        return 0;
    slash[slash == w->here] = 0;
    return prepend(w, w->here);
}

static int note_descent(walk *w)
{
    size_t size = strlen(w->here), room = sizeof w->here - size;
    return (size_t)snprintf(w->here + size, room, "/%s", w->place->name) < room ? 0 : -ENAMETOOLONG;
}

static int step_outside(walk *w)
{
    int result = note_descent(w);
    if (result < 0 || strcmp(w->here, "/home") == 0)
        return result;
    if (strcmp(w->here, SB_GUEST_WORKSPACE) != 0 && strcmp(w->here, SB_GUEST_HOME) != 0)
        return -EXDEV;
    snprintf(w->here, sizeof w->here, SB_GUEST_WORKSPACE);
    w->place->folder = openat(w->root, ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return w->place->folder < 0 ? -errno : 0;
}

static int follow(walk *w, int link)
{
    char target[PATH_MAX];
    if (++w->links > MAX_LINKS)
        return -ELOOP;
    ssize_t size = readlinkat(link, "", target, sizeof target - 1);
    if (size < 0)
        return -errno;
    target[size] = 0;
    return prepend(w, target);
}

/* 1 once the place is found. The type is asked of the descriptor, so it cannot change between the
 * question and its use. */
static int step_inside(walk *w, unsigned flags)
{
    sb_place *place = w->place;
    bool last = !*w->rest;
    int next = openat(place->folder, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0 && errno == ENOENT) {
        if (last || (flags & SB_WALK_NEAR))
            return 1;
        int made = flags & SB_WALK_MAKE ? sb_place_make_folder(w->root, place->folder, place->name)
                                        : -ENOENT;
        if (made < 0 && made != -EEXIST)
            return made;
        next = openat(place->folder, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    }
    if (next < 0)
        return -errno;

    int result = -ENOTDIR;
    if (fstat(next, &place->status) < 0) {
        result = -errno;
    } else if (S_ISLNK(place->status.st_mode) && (!last || (flags & SB_WALK_FOLLOW))) {
        result = follow(w, next);
    } else if (last) {
        place->exists = true;
        result = 1;
    } else if (S_ISDIR(place->status.st_mode)) {
        close(place->folder);
        place->folder = next;
        return note_descent(w);
    }
    close(next);
    return result;
}

/* The path has ended in a folder, with no name left: as "", "/home/user" or a link to ".". */
static int finish_in_folder(walk *w)
{
    if (w->place->folder < 0)
        return -EXDEV;
    if (strcmp(w->here, SB_GUEST_WORKSPACE) != 0)
        return prepend(w, w->here);
    snprintf(w->place->name, sizeof w->place->name, ".");
    w->place->exists = true;
    return fstat(w->place->folder, &w->place->status) < 0 ? -errno : 1;
}

int sb_workspace_walk(int root, const char *path, unsigned flags, sb_place *place)
{
    if (strlen(path) >= PATH_MAX)
        return -ENAMETOOLONG;
    walk w = {.root = root, .place = place, .rest = ""};
    int result = prepend(&w, path);
    if (result == 0 && path[0] != '/')
        result = prepend(&w, SB_GUEST_WORKSPACE);
    for (unsigned steps = 0; result == 0; steps++) {
        if (steps == MAX_STEPS)
            return -ELOOP;
        skip_separators(&w);
        if (!*w.rest)
            result = finish_in_folder(&w);
        else if ((result = take_name(&w)) < 0)
            break;
        else if (strcmp(place->name, "..") == 0)
            result = go_up(&w);
        else
            result = place->folder < 0 ? step_outside(&w) : step_inside(&w, flags);
    }
    return result < 0 ? result : 0;
}

time_t sb_workspace_now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec;
}
