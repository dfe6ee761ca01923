/* The builds of gVisor's runsc that are installed on this machine. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "sandbox/error.h"

/* The first release that checkpoints a kernel. */
#define SB_RUNSC_CHECKPOINTS 20240729
/* The first with --restore-spec-validation. */
#define SB_RUNSC_VALIDATION_FLAG 20250127
/* The last that fixed a way out of the sandbox. */
#define SB_RUNSC_SECURITY_FIX 20260831

#define SB_RUNSC_MAX_INSTALLED 16
#define SB_VERSION_SIZE 96

typedef struct {
    char program[PATH_MAX];
    char version[SB_VERSION_SIZE];
    /* The date in its version. If there is none, as after a plain `go build`, this is
     * SB_RUNSC_VALIDATION_FLAG for a build that has that flag, and otherwise zero. */
    long release;
} sb_runsc;

/* The date that a version names, as YYYYMMDD, or zero. */
long sb_runsc_release(const char *version);

/* Gives the builds that run, in the order $CELLGATE_RUNSC, DATA/runsc/runsc, PATH, and returns
 * their number. A NULL data_dir searches the default folders. */
size_t sb_runsc_list(const char *data_dir, sb_runsc out[SB_RUNSC_MAX_INSTALLED]);
/* Gives $CELLGATE_RUNSC, or without it the newest of that list. A $CELLGATE_RUNSC that cannot be
 * run is an error, never a reason to take another. */
int sb_runsc_choose(const char *data_dir, sb_runsc *out, sb_error *error);
