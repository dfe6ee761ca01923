/* A gateway that lives for one command: a child process on a free loopback port. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "gateway/base/error.h"

typedef struct {
    char url[128], token[65];
    char state_dir[PATH_MAX];
    pid_t pid;
    int output, log;
} gw_embedded;

/* Returns once it listens. NULL with an error that quotes what the child said. */
gw_embedded *gw_embedded_start(gw_error *error);
/* The same with more flags of `cellgate serve`, which end with NULL. The error has no advice. */
gw_embedded *gw_embedded_start_with(char *const *flags, gw_error *error);
/* Ends its sessions, and waits for it. */
void gw_embedded_stop(gw_embedded **embedded_p);
