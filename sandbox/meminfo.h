/* The size of the memory that gVisor reports in /proc/meminfo, sysinfo and sysconf.
 *
 * runsc has no flag for it. With a cgroup that is not its own, it passes on the MemTotal that it
 * reads as it starts or restores a sandbox. A snapshot does not hold the figure. */
#pragma once

#include <stdint.h>

#include "sandbox/error.h"

/* On the stage: makes /proc/meminfo show at most this much, to this process and its children. */
int sb_meminfo_limit(int64_t memory_mb, sb_error *error);
