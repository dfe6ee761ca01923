#include "sandbox/stage.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "sandbox/smallfile.h"

static int become_root_inside(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();
    /* Only then do the files in /proc/self belong to us. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0 || unshare(CLONE_NEWUSER) < 0)
        return -errno;
    int result = sb_smallfile_set("/proc/self", "setgroups", "deny");
    if (result == 0)
        result = sb_smallfile_set("/proc/self", "uid_map", "0 %u 1", user);
    return result < 0 ? result : sb_smallfile_set("/proc/self", "gid_map", "0 %u 1", group);
}

int sb_stage_enter(sb_error *error)
{
    int result = geteuid() == 0 ? 0 : become_root_inside();
    if (result < 0)
        return sb_fail_call(error, result, "cannot make a user namespace");
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("stage", SB_STAGE, "tmpfs", MS_NOSUID, "mode=755,size=1m") < 0)
        return sb_fail_call(error, -errno, "cannot make a mount namespace");
    return 0;
}

int sb_stage_show(const char *source, const char *target, bool writable, sb_error *error)
{
    struct statvfs status;
    /* Not recursive, so no mount below the source comes along with its own permissions. */
    if (mkdir(target, 0755) < 0 || mount(source, target, NULL, MS_BIND, NULL) < 0 ||
        statvfs(target, &status) < 0)
        return sb_fail_call(error, -errno, "cannot mount %s", source);
    /* A user namespace may not lift the noexec that it inherited. */
    unsigned long flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | (writable ? 0 : MS_RDONLY) |
                          (status.f_flag & ST_NOEXEC ? MS_NOEXEC : 0);
    if (mount(NULL, target, NULL, flags, NULL) < 0)
        return sb_fail_call(error, -errno, "cannot restrict the mount of %s", source);
    return 0;
}

int sb_stage_hide(const char *folder, sb_error *error)
{
    if (mount("empty", folder, "tmpfs", MS_RDONLY, "mode=755") < 0 && errno != ENOENT)
        return sb_fail_call(error, -errno, "cannot hide %s", folder);
    return 0;
}
