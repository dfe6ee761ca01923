#include "sandbox/meminfo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/stage.h"

#define SUBSTITUTE SB_STAGE "/meminfo"
#define WHOLE_PROC SB_STAGE "/proc"

int sb_meminfo_limit(int64_t memory_mb, sb_error *error)
{
    int64_t host_kb = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) >> 10);
    if (memory_mb << 10 >= host_kb)
        return 0;
    SB_TREE_FD fd = open(SUBSTITUTE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    /* runsc mounts a /proc of its own in a user namespace. Linux allows that only while there is
     * a mount of it in which nothing is covered. */
    if (fd < 0 || dprintf(fd, "MemTotal: %lld kB\n", (long long)memory_mb << 10) < 0 ||
        mkdir(WHOLE_PROC, 0700) < 0 ||
        mount("/proc", WHOLE_PROC, NULL, MS_BIND | MS_REC, NULL) < 0 ||
        mount(SUBSTITUTE, "/proc/meminfo", NULL, MS_BIND, NULL) < 0)
        return sb_fail_call(error, -errno, "cannot set the size of the sandbox's memory");
    return 0;
}
