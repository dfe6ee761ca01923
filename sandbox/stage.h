/* The stage: a private mount namespace in which a sandbox's parts have the same paths every time.
 * So a restored sandbox finds what it was saved with, the runtime's unprivileged processes need no
 * way into the state folder, and nothing is ever mounted where the host can see it. */
#pragma once

#include <stdbool.h>

#include "sandbox/error.h"

#define SB_STAGE "/run"
#define SB_STAGE_SANDBOX SB_STAGE "/sandbox"
#define SB_STAGE_BUNDLE SB_STAGE "/bundle"
#define SB_STAGE_RUNTIME SB_STAGE "/gvisor"
#define SB_STAGE_ROOT SB_STAGE "/root"
#define SB_STAGE_ASSETS SB_STAGE "/assets"
#define SB_STAGE_WORKSPACE SB_STAGE "/workspace"
#define SB_STAGE_DATA SB_STAGE "/data"
#define SB_STAGE_SNAPSHOT SB_STAGE "/snapshot"

/* Moves this process, which has one thread, onto an empty stage for good. An ordinary user becomes
 * root of a user namespace. The working folder stays the same. */
int sb_stage_enter(sb_error *error);
/* Shows a folder of the host at `target`, which is made. */
int sb_stage_show(const char *source, const char *target, bool writable, sb_error *error);
/* Covers a folder of the host with an empty one, if it exists. */
int sb_stage_hide(const char *folder, sb_error *error);
