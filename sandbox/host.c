#include "sandbox/host.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"
#include "sandbox/stage.h"

/* runsc moves its standard streams to 256 and up. The rest is room to work in. */
#define LEAST_OPEN_FILES 512
#define APPARMOR_SETTING "apparmor_restrict_unprivileged_userns"

static int find_runsc(const char *data_dir, sb_host *host, sb_error *error)
{
    sb_runsc runsc;
    int result = sb_runsc_choose(data_dir, &runsc, error);
    if (result < 0)
        return result;
    memcpy(host->program, runsc.program, sizeof host->program);
    memcpy(host->version, runsc.version, sizeof host->version);
    host->release = runsc.release;
    if (runsc.release < SB_RUNSC_SECURITY_FIX)
        sb_fail(&host->outdated, 0,
                "runsc %s %s release %d, which has gVisor's last security fix: install a current "
                "one on PATH as https://gvisor.dev/docs/user_guide/install/ describes, %sand start "
                "cellgate again",
                runsc.version,
                sb_runsc_release(runsc.version) ? "is older than"
                                                : "names no date, so it may be older than",
                SB_RUNSC_SECURITY_FIX, getenv("CELLGATE_RUNSC") ? "unset CELLGATE_RUNSC, " : "");
    return 0;
}

static int find_runtime(const char *name, const char *data_dir, sb_host *host, sb_error *error)
{
    host->runtime = sb_runtime_named(name);
    if (!host->runtime)
        return sb_fail(error, -EINVAL, "there is no runtime \"%s\": choose runsc, runc or crun",
                       name);
    if (host->runtime->isolates)
        return find_runsc(data_dir, host, error);
    if (sb_program_find(name, host->program) < 0) {
        host->runtime = sb_runtime_named("crun");
        if (sb_program_find("crun", host->program) < 0)
            return sb_fail(error, -ENOENT, "%s was not found: install that package", name);
    }
    return sb_program_version(host->program, host->version, sizeof host->version, error);
}

/* Ubuntu has this setting from 23.10 on. It does not apply to root. */
static bool apparmor_restricts_namespaces(void)
{
    char value[8];
    return sb_smallfile_read("/proc/sys/kernel", APPARMOR_SETTING, value, sizeof value) == 0 &&
           *value == '1';
}

static int explain_apparmor(int result, sb_error *error)
{
    char program[PATH_MAX];
    return sb_fail(
        error, result,
        "AppArmor does not let this program use a user namespace (kernel." APPARMOR_SETTING
        " is 1): start cellgate as root, or put the line `abi <abi/4.0>, profile "
        "cellgate \"%s\" flags=(unconfined) { userns, }` in /etc/apparmor.d/cellgate and "
        "run `sudo apparmor_parser -r /etc/apparmor.d/cellgate`",
        realpath("/proc/self/exe", program) ? program : "/usr/bin/cellgate");
}

static int probe_namespaces(const sb_host *host, sb_error *error)
{
    pid_t child = fork();
    if (child == 0) {
        int result = sb_stage_enter(error);
        _exit(result == 0 && host->root && unshare(CLONE_NEWUSER) < 0 ? errno : -result);
    }
    int status;
    int result = child < 0 || waitpid(child, &status, 0) < 0 ? -errno : -WEXITSTATUS(status);
    if (result == 0)
        return 0;
    if (!host->root && (result == -EPERM || result == -EACCES) && apparmor_restricts_namespaces())
        return explain_apparmor(result, error);
    return sb_fail(error, result, "cannot make user and mount namespaces (%s): %s",
                   strerror(-result),
                   host->root ? "in a container, grant what docs/install.md lists"
                              : "start cellgate as root, or let ordinary users make them");
}

static int probe_open_files(sb_error *error)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 || files.rlim_max >= LEAST_OPEN_FILES)
        return 0;
    return sb_fail(error, -EMFILE,
                   "the hard limit on open files is %llu, and sandboxes need at least %d: raise it "
                   "with `ulimit -n`, LimitNOFILE or the container's --ulimit",
                   (unsigned long long)files.rlim_max, LEAST_OPEN_FILES);
}

static void probe_checkpoints(sb_host *host)
{
    if (!host->runtime->checkpoints)
        sb_fail(&host->no_checkpoints, 0, "%s cannot checkpoint: use the runtime runsc",
                host->runtime->name);
    else if (host->release && host->release < SB_RUNSC_CHECKPOINTS)
        sb_fail(&host->no_checkpoints, 0,
                "runsc %s cannot checkpoint a kernel: install release %d or later, as ./run does",
                host->version, SB_RUNSC_CHECKPOINTS);
    host->checkpoints = !host->no_checkpoints.text[0];
}

static void probe_cgroups(sb_host *host)
{
    sb_error cause;
    if (sb_cgroup_find_home(&host->cgroups, &cause) < 0)
        sb_fail(&host->no_cgroups, 0, "%s; %s", cause.text,
                host->root ? "mount the cgroup file system writable, with memory, cpu and pids"
                           : "start cellgate as root, or in a delegated cgroup");
}

static void probe_volumes(sb_host *host)
{
    SB_TREE_FD control = host->root ? open("/dev/loop-control", O_RDWR | O_CLOEXEC) : -1;
    if (!host->root)
        sb_fail(&host->no_volumes, 0, "only root can mount a volume: start cellgate as root");
    else if (control < 0)
        sb_fail(&host->no_volumes, 0, "cannot open /dev/loop-control (%m): load the module loop");
    else if (sb_program_find("mke2fs", host->mke2fs) < 0)
        sb_fail(&host->no_volumes, 0, "mke2fs was not found: install the package e2fsprogs");
}

int sb_host_probe(const char *runtime, const char *data_dir, sb_host *out, sb_error *error)
{
    sb_host host = {.root = geteuid() == 0};
    int result = probe_open_files(error);
    if (result < 0 || (result = find_runtime(runtime, data_dir, &host, error)) < 0 ||
        (result = probe_namespaces(&host, error)) < 0)
        return result;
    probe_checkpoints(&host);
    probe_cgroups(&host);
    probe_volumes(&host);
    *out = host;
    return 0;
}
