/* A snapshot's manifest.json, and the checks that the snapshot is whole.
 *
 *   files       the size of each of the runtime's files
 *   checksums   the checksum of each of them, and of workspace/ if there is one
 *   checksum    the checksum of the other members
 *
 * The first release wrote no checksums, so its snapshots are checked by size alone. A damaged
 * snapshot fails with -EBADMSG. The working folder is the state folder. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "sandbox/error.h"

#define SB_SNAPSHOT_FORMAT 1
/* A template is restored for every session, so what has passed its check is not read again for up
 * to this long, unless it is written to. */
#define SB_RECHECK_S 600

/* What has passed its check. Forked processes share it, and it is never freed. */
typedef struct sb_verified sb_verified;
/* NULL without memory. With that, every check reads the files. */
sb_verified *sb_verified_new(void);

/* Adds the checksums of what is in the snapshot's folder, and stores the manifest there. Zero or
 * negative errno. */
int sb_manifest_store(const char *id, json_t *manifest, bool durable);
/* A new object. */
int sb_manifest_load(const char *id, json_t **out, sb_error *error);

int sb_manifest_check_memory(sb_verified *verified, const char *id, const json_t *manifest,
                             sb_error *error);
/* An ordinary user must be on the stage, to read files of any mode. */
int sb_manifest_check_workspace(sb_verified *verified, const char *id, const json_t *manifest,
                                sb_error *error);
