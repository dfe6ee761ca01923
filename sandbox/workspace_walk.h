/* Resolves a path in the workspace. Private to the workspace*.c files.
 *
 * The host's kernel never sees more than one name at a time, never "..", and never follows a link.
 * So whatever the sandbox renames meanwhile, each descriptor is of a folder that was inside the
 * workspace, and the sandbox cannot move a folder out of its own mount. */
#pragma once

#include <sys/stat.h>

#include "sandbox/workspace.h"

enum {
    SB_WALK_FOLLOW = 1 << 0, /* A link at the last name is followed too. */
    SB_WALK_MAKE = 1 << 1,   /* Missing folders above the last name are made. */
    SB_WALK_NEAR = 1 << 2,   /* Or: the walk ends at the first name that is missing. */
};

typedef struct {
    int folder;              /* An O_PATH descriptor. */
    char name[NAME_MAX + 1]; /* In that folder. "." only for the workspace itself. */
    bool exists;
    struct stat status; /* Of the name itself, if it exists. It may be stale already. */
} sb_place;

void sb_place_release(sb_place *place);
#define SB_PLACE_AUTO(name)                                                                        \
    __attribute__((cleanup(sb_place_release))) sb_place name = {.folder = -1}

/* Release `place` after a failure too. */
int sb_workspace_walk(int root, const char *path, unsigned flags, sb_place *place);

/* Makes a folder that the sandbox's user can use, whatever the gateway's umask. */
int sb_place_make_folder(int root, int folder, const char *name);
/* Waits until the entries of a folder, which may be an O_PATH descriptor, are on the disk. */
int sb_place_sync(int root, int folder);
/* Describes what `status` is of. The name is the last one in `path`. */
int sb_file_describe(const char *path, const struct stat *status, sb_file *out);
/* For the deadlines of work that the sandbox could make endless. */
time_t sb_workspace_now_s(void);
