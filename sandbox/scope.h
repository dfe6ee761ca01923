/* Cgroups under systemd, which owns the whole tree but for the units that it has delegated. See
 * "Control Group APIs and Delegation" in its documentation. For version 2. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "sandbox/error.h"

bool sb_systemd_is_running(void);
/* If the innermost unit that holds this cgroup is delegated, the length of that unit's folder at
 * the start of `folder`. Otherwise zero. */
size_t sb_delegated_prefix(const char *folder);

/* A transient, delegated scope. systemd removes a scope when it is empty, so a child waits in it
 * until `lifeline` is closed in this process and all its forks. */
typedef struct {
    pid_t holder;
    int lifeline;
} sb_scope;

/* Asks the system's manager for root, and otherwise the user's. The caller stays in its own unit.
 * Zero or negative errno. For processes with one thread. */
int sb_scope_start(sb_scope *out, sb_error *error);
/* Only for a scope that is not needed after all. */
void sb_scope_abandon(const sb_scope *scope);
