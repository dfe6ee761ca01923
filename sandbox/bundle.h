/* The OCI configuration of a sandbox. All that it names is on the stage. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

/* The host's id for the sandbox's root, which no process in it has. It owns no file. */
#define SB_HOST_ROOT_ID 65533

typedef struct {
    /* False for an ordinary user, whose stage has one id only. */
    bool map_ids;
    uid_t user; /* The host's ids for the sandbox's user. */
    gid_t group;
    bool host_kernel; /* The runtime has no kernel of its own. */
    /* Its kernel gives root's files another id only for a process that has CAP_SETFCAP. */
    bool needs_setfcap;
    bool cgroup_files; /* A folder in which the agent states the limits, for libraries to read. */
    int64_t tmp_mb;    /* The size of /tmp. /dev/shm gets half. */
} sb_bundle_plan;

/* A new object, or NULL without memory. */
json_t *sb_bundle_make(const sb_bundle_plan *plan);
