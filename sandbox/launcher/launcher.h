/* The launcher: the only part of cellgate that keeps root. It has no listener, and takes the
 * requests of request.h from the gateway, whose child it is.
 *
 * A keeper process starts the launcher again if it dies, and adopts and reaps the sandboxes. The
 * launcher forks a worker for each request. When the gateway is gone, it freezes the sandboxes that
 * are marked to be kept, removes the others, and ends. */
#pragma once

#include <jansson.h>

#include "sandbox/assets.h"
#include "sandbox/checksum.h"
#include "sandbox/host.h"
#include "sandbox/state.h"

#define SB_MAX_WORKERS 64

typedef struct {
    const char *name, *image;
    const json_t *mounts; /* A name under /data, and the host's folder. */
    int64_t memory_mb;    /* Sizes /tmp and /dev/shm. */
} sb_template;

/* What the operator decided. The gateway cannot change it afterwards. */
typedef struct {
    sb_host host;
    sb_state state;
    char assets[SB_ASSETS_ID_SIZE];
    sb_checksum build;    /* The id of the runsc for new sandboxes (builds.h), or "". */
    const char *data_dir; /* May be NULL. */
    uid_t user;           /* The gateway's ids, which also own the workspaces. */
    gid_t group;
    const sb_template *templates;
    size_t template_count;
    bool ephemeral; /* Nothing outlives the gateway, not even the state folder. */
} sb_policy;

/* Call it before there is any thread or listener, in the state folder. Returns the socket for
 * requests, or negative errno. Closing that ends the launcher, and then `keeper`. */
int sb_launcher_start(const sb_policy *policy, pid_t *keeper);
