/* All that the gateway can ask of the launcher. A request names things by id, never by path, and
 * carries no argument or variable of any program. Both ends are one executable, so it travels as
 * it stands. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sandbox/limits.h"

#define SB_ID_SIZE 37
#define SB_NAME_SIZE 64
#define SB_SET_ASIDE_FOLDER "set-aside"

/* Each is listed with what it reads, and what its answer holds. */
typedef enum {
    /* template_name. `manifest` of its image, `origin` as a launch would give it, and SB_FD_ROOT.
     */
    SB_DESCRIBE = 1,
    /* sandbox, volume, template_name, limits, and a snapshot to restore or none. As SB_ATTACH. */
    SB_LAUNCH,
    /* sandbox, limits. It is left frozen or running as it was. The members of its sandbox.json, and
     * the descriptors from SB_FD_INPUT to SB_FD_WORKSPACE. */
    SB_ATTACH,
    /* sandbox, snapshot, limits. The sandbox goes on. The members of the snapshot's manifest. */
    SB_CHECKPOINT,
    /* volume, limits. SB_FD_WORKSPACE. */
    SB_OPEN_VOLUME,
    /* Any of sandbox, volume and snapshot. What is not there is no error. */
    SB_REMOVE,
    /* Arrays of ids: `sandboxes`, `volumes`, `snapshots`, and `leftovers`, which are the volumes
     * that were never kept and the snapshots that are unfinished or disposable. Only while nothing
     * else is under way: it first brings back all that was set aside, and then lets go of the
     * assets and images that nothing needs. */
    SB_LIST,
    SB_OPERATIONS,
} sb_operation;

enum {
    SB_NEW_VOLUME = 1,     /* LAUNCH: make it, with the snapshot's workspace if there is one. */
    SB_BACKGROUND = 2,     /* LAUNCH: use only spare CPU time, until the gateway changes that. */
    SB_WITH_WORKSPACE = 4, /* CHECKPOINT: copy that too. */
    SB_DURABLE = 8,        /* CHECKPOINT: it and the volume are on the disk before the answer. */
    SB_CLAIM = 16,         /* ATTACH: a session takes it, and has its stream already. */
    SB_CRAMPED = 32,       /* Any that opens a volume: cap it at what it holds, unless it is new. */
    SB_DISPOSABLE = 64,    /* CHECKPOINT: it holds nothing that is not elsewhere too. */
    SB_SET_ASIDE = 128,    /* REMOVE: move the volume and the snapshot to set-aside/ instead. */
    SB_ALL_FLAGS = 255,
};

/* An id is a UUID in lower case, or "". */
typedef struct {
    uint32_t operation, flags;
    sb_limits limits;
    char sandbox[SB_ID_SIZE], volume[SB_ID_SIZE], snapshot[SB_ID_SIZE];
    char template_name[SB_NAME_SIZE];
} sb_request;

/* The descriptors of an answer. */
typedef enum {
    /* The sandbox's standard input, which does not block. If it is a socket, the cause of the
     * sandbox's end can be read from it. */
    SB_FD_INPUT,
    SB_FD_OUTPUT,    /* Its output, likewise. It ends when the sandbox does. */
    SB_FD_KEEP,      /* Give this file a size: the sandbox outlives the gateway, frozen, and
                        its volume is no leftover. */
    SB_FD_WORKSPACE, /* A folder. */
    SB_FD_ROOT,      /* The image's root folder. */
    SB_FDS,
} sb_fd_role;

bool sb_id_is_valid(const char *id);
/* False unless the bytes are a request with all that its operation needs, in range. */
bool sb_request_parse(const void *bytes, size_t size, sb_request *out);
