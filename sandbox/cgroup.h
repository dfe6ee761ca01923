/* The cgroup of one sandbox, in version 1 or 2. With version 0 there is none: changing it succeeds
 * and does nothing. Failures are a negative errno. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "sandbox/error.h"
#include "sandbox/limits.h"

#define SB_CGROUP_PATH_SIZE 512

typedef enum { SB_MEMORY, SB_CPU, SB_CPUACCT, SB_FREEZER, SB_PIDS, SB_CONTROLLERS } sb_controller;

typedef struct {
    int version;
    char folders[SB_CONTROLLERS][SB_CGROUP_PATH_SIZE]; /* Some or all may be the same. */
} sb_cgroup;

/* Finds the cgroup below which this process can make others. In version 2, a process that has its
 * cgroup to itself moves to a leaf below, as the kernel demands. Under systemd the home is
 * in a delegated unit: this process's own, or else a new scope that lasts as long as the process.
 */
int sb_cgroup_find_home(sb_cgroup *out, sb_error *error);
sb_cgroup sb_cgroup_below(const sb_cgroup *home, const char *id);

/* `manager` may then freeze it and set its limits, but not move processes in or out. */
int sb_cgroup_create(const sb_cgroup *cgroup, uid_t manager);
/* Moves the calling process, which has one thread. */
int sb_cgroup_enter(const sb_cgroup *cgroup);
/* Moves another process. */
int sb_cgroup_take(const sb_cgroup *cgroup, pid_t pid);
/* Kills all that is in it, and waits for that. One that is not there is no error. */
int sb_cgroup_destroy(const sb_cgroup *cgroup);

/* -EBUSY if more memory than that is in use. It may block while the kernel frees some. */
int sb_cgroup_limit(const sb_cgroup *cgroup, const sb_limits *limits);
/* A sandbox in the background gets little more than the CPU time that nobody else wants. */
int sb_cgroup_set_background(const sb_cgroup *cgroup, bool background);
int sb_cgroup_freeze(const sb_cgroup *cgroup, bool frozen);
/* Freezing takes a moment. This blocks until it is over or undone, and for a second at most. */
void sb_cgroup_await_frozen(const sb_cgroup *cgroup);

/* These give zero for what cannot be read. Memory leaves out the cache of files. */
int64_t sb_cgroup_cpu_us(const sb_cgroup *cgroup);
int64_t sb_cgroup_memory_bytes(const sb_cgroup *cgroup);
int64_t sb_cgroup_oom_kills(const sb_cgroup *cgroup);

/* As the members cgroup_version and cgroups. */
void sb_cgroup_to_json(const sb_cgroup *cgroup, json_t *object);
sb_cgroup sb_cgroup_from_json(const json_t *object);
