/* What this machine lets this user do. */
#pragma once

#include "sandbox/cgroup.h"
#include "sandbox/runsc.h"
#include "sandbox/runtime.h"

typedef struct {
    const sb_runtime *runtime;
    char program[PATH_MAX];
    char version[SB_VERSION_SIZE];
    long release; /* Of runsc, as in sb_runsc. */
    bool root;
    sb_cgroup cgroups;     /* Their home. Version 0: no memory or CPU limit, and no freezing. */
    char mke2fs[PATH_MAX]; /* Empty: workspaces are plain folders, with no disk limit. */
    bool checkpoints;
    /* The cause and the mend of each lack, or "". */
    sb_error no_cgroups, no_volumes, no_checkpoints;
    /* That runsc lacks a security fix, and how to install a current one, or "". */
    sb_error outdated;
} sb_host;

/* Fails if no sandbox can run at all. "runc" takes crun where there is no runc. A NULL data_dir
 * searches the default folders. For processes with one thread. */
int sb_host_probe(const char *runtime, const char *data_dir, sb_host *out, sb_error *error);
