/* The state folder.
 *
 *   FORMAT          the version of this layout
 *   gateway/        the gateway's own files; all else belongs to the launcher
 *   sandboxes/ID/   sandbox.json, the two pipes of the stream, and the runtime's files
 *   volumes/ID/     see volume.h
 *   snapshots/ID/   manifest.json, the runtime's checkpoint, and perhaps workspace/
 *   set-aside/      volumes/ID/ and snapshots/ID/ that the gateway has no record of
 *   assets/ID/      see assets.h
 *   runtimes/ID/    see launcher/builds.h */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "sandbox/error.h"

#define SB_STATE_FORMAT 1

typedef struct {
    char path[PATH_MAX];
    bool in_use;       /* It held volumes or snapshots when it was opened. */
    int gateway_lock;  /* For the gateway to hold, and nobody else. */
    int launcher_lock; /* For the launcher, whose work may outlast its gateway. */
} sb_state;

/* Makes what is missing, takes both locks and enters the folder. `user` and `group` get gateway/.
 * -EWOULDBLOCK if another gateway has it. */
int sb_state_open(const char *path, uid_t user, gid_t group, sb_state *out, sb_error *error);
/* Removes one entry of the working folder's `parent`, and all below it. */
int sb_state_remove(const char *parent, const char *name);
/* Removes all that sb_state_open and the launcher made. */
void sb_state_erase(const sb_state *state);
