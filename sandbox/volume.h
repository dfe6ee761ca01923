/* A volume holds one workspace. Where root can mount one, it is an ext4 image in a sparse file,
 * whose size is the hard cap. Otherwise it is a plain folder.
 *
 *   volumes/ID/disk.img    with the folder /workspace and the file /ballast in it
 *   volumes/ID/workspace/  instead, for a plain one
 *   volumes/ID/keep        empty until a session has the volume
 *
 * An image is mounted for as long as a sandbox or a descriptor uses it, and its loop device then
 * goes by itself. All of this runs on the stage, in the state folder. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "sandbox/error.h"
#include "sandbox/host.h"

typedef struct {
    const char *id;
    int64_t disk_mb;
    uid_t user; /* Who owns the files. */
    gid_t group;
    bool cramped; /* It is to get no more blocks, whatever `disk_mb` allows. */
} sb_volume;

/* Makes a volume that can hold `disk_mb`, and any less. */
int sb_volume_create(const sb_host *host, const sb_volume *volume, sb_error *error);
/* Shows the workspace at SB_STAGE_WORKSPACE, caps it at `disk_mb`, and returns a descriptor of it.
 */
int sb_volume_open(const sb_volume *volume, sb_error *error);
