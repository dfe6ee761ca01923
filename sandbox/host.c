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

#include "sandbox/image/store.h"
#include "sandbox/image/tree.h"
#include "sandbox/stage.h"

#define FIRST_RELEASE_THAT_CHECKPOINTS 20240729
/* runsc moves its standard streams to 256 and up. The rest is room to work in. */
#define LEAST_OPEN_FILES 512

static int find_runtime(const char *name, const char *data_dir, sb_host *host, sb_error *error)
{
    host->runtime = sb_runtime_named(name);
    if (!host->runtime)
        return sb_fail(error, -EINVAL, "there is no runtime \"%s\": choose runsc, runc or crun",
                       name);
    if (host->runtime->isolates)
        return sb_runsc_find(data_dir, host->program) == 0
                   ? 0
                   : sb_fail(error, -ENOENT,
                             "gVisor's runsc was not found: run ./run --prepare, install the "
                             "package runsc, or set CELLGATE_RUNSC to its path");
    if (sb_program_find(name, host->program) == 0)
        return 0;
    host->runtime = sb_runtime_named("crun");
    return sb_program_find("crun", host->program) == 0
               ? 0
               : sb_fail(error, -ENOENT, "%s was not found: install that package", name);
}

static int read_version(sb_host *host, sb_error *error)
{
    sb_program run = {.argv = (const char *[]){host->program, "--version", NULL}, .limit_s = 30};
    int result = sb_program_run(&run, error);
    const char *version = strstr(run.said, "version ");
    version = version ? version + strlen("version ") : "unknown";
    snprintf(host->version, sizeof host->version, "%.*s", (int)strcspn(version, "\n"), version);
    return result;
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
    const char *date = strstr(host->version, "20");
    long release = date ? strtol(date, NULL, 10) : 0;
    if (!host->runtime->checkpoints)
        sb_fail(&host->no_checkpoints, 0, "%s cannot checkpoint: use the runtime runsc",
                host->runtime->name);
    else if (release > 20000000 && release < FIRST_RELEASE_THAT_CHECKPOINTS)
        sb_fail(&host->no_checkpoints, 0,
                "runsc %s cannot checkpoint a kernel: install release %d or later, as ./run does",
                host->version, FIRST_RELEASE_THAT_CHECKPOINTS);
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
    int result = find_runtime(runtime, data_dir, &host, error);
    if (result < 0 || (result = probe_open_files(error)) < 0 ||
        (result = read_version(&host, error)) < 0 || (result = probe_namespaces(&host, error)) < 0)
        return result;
    probe_checkpoints(&host);
    probe_cgroups(&host);
    probe_volumes(&host);
    *out = host;
    return 0;
}
