/* The builds of runsc that the state folder keeps. gVisor saves and restores a sandbox only with
 * the build that started it, so sandboxes run from a copy, which no upgrade can change or remove.
 * A hard link would not do: `cp` and `curl -o` write over a file in place.
 *
 *   runtimes/ID/runsc          ID is a checksum of the programs and the version
 *   runtimes/ID/gvisor-bin/    the programs that newer releases have beside runsc
 *   runtimes/ID/build.json     format, version, release, and `source`, which stands for the inodes
 *                              and times of the files that were copied
 *
 * An origin names its build in `runtime_build`. The working folder is the state folder. */
#pragma once

#include "sandbox/launcher/launcher.h"

/* Before the launcher starts: keeps the host's runsc, and sets the policy's `build`. A stored
 * sandbox or snapshot that names only a version gets the installed build with that version. */
int sb_builds_install(sb_policy *policy, const char *data_dir, bool durable, sb_error *error);

/* Shows the origin's build on the stage, and keeps it from removal until this process ends. The
 * program and release of `host` become that build's. -ENOTSUP if it is not kept. */
int sb_builds_stage(const json_t *origin, sb_host *host, sb_error *error);

/* Removes the builds that nothing needs. Other workers may be running. */
void sb_builds_sweep(const sb_policy *policy);
