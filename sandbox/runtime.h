/* The runtimes, and what each can do. The cluster's is in gateway/backend/kubernetes/cluster.c. */
#pragma once

#include <stdbool.h>

#include "sandbox/program.h"

typedef struct {
    const char *name;
    bool isolates;            /* False: the code runs on the host's own kernel. */
    bool checkpoints;         /* If its version is new enough. */
    bool keeps_cgroups;       /* It makes cgroups of its own, which only its `delete` removes. */
    bool sets_limits;         /* It enforces them itself, and they are fixed at the launch. */
    bool holds_workspaces;    /* Their files are reached only through a running sandbox. */
    bool claims_spares;       /* A sandbox must be claimed before it leaves the pool. */
    bool runs_elsewhere;      /* A launch costs this machine nothing, and may wait for a pull. */
    const char *hidden;       /* A folder of the host that it must find empty, or NULL. */
    const char *const *flags; /* Before every command. */
} sb_runtime;

/* NULL for an unknown name. */
const sb_runtime *sb_runtime_named(const char *name);

/* Runs one of the runtime's commands on the staged sandbox. `command` ends with NULL, and the
 * sandbox's id is added to it. `run` has all but its argv set. */
int sb_runtime_run(const sb_runtime *runtime, const char *program, const char *const *command,
                   const char *id, sb_program *run, sb_error *error);
