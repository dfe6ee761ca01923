/* Copies a workspace, which hostile code may be changing meanwhile. No link is followed. Every
 * entry, and the top folder, keeps its mode and times. Holes stay holes, and hard links stay links,
 * so the copy needs no more room than the original.
 *
 * The set-id bits are kept too. They give nobody anything: the copy's owner is never the host's
 * root, other users cannot enter the folders that hold it, and sandboxes mount it nosuid. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "sandbox/error.h"

typedef struct {
    uid_t user; /* Who owns the copies. */
    gid_t group;
    int64_t most_bytes; /* Past this the copy fails with -EFBIG. */
    int64_t bytes;      /* Set to the room that the copy takes. */
} sb_copy;

/* Both are open folders, and nobody else can reach the empty `to`. */
int sb_copy_tree(sb_copy *copy, int from, int to, sb_error *error);
