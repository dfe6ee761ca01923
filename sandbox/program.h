/* Runs another program to its end. For processes with one thread. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "sandbox/cgroup.h"
#include "sandbox/error.h"

#define SB_VERSION_LIMIT_S 30

typedef struct {
    const char *const *argv; /* The first is a path. Nothing of our environment is passed on. */
    const int *stdio;        /* Its input and output. NULL: no input, and output joins `said`. */
    const sb_cgroup *cgroup; /* May be NULL. */
    int limit_s;
    bool is_gvisor;
    char said[1024]; /* Set to the start of its standard error. */
} sb_program;

/* Zero if it exits with 0. Processes that it leaves behind are not waited for. */
int sb_program_run(sb_program *program, sb_error *error);
/* What follows the word "version" in the output of --version, or "unknown". */
int sb_program_version(const char *path, char *out, size_t size, sb_error *error);
/* Looks in the system's own folders, whatever PATH says. Zero or -ENOENT. */
int sb_program_find(const char *name, char out[PATH_MAX]);
