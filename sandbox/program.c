#include "sandbox/program.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
/* Even an idle gVisor has timers of 20 and 400 microseconds, and on a busy machine their wake-ups
 * cost more than small cells do. The price is that a sleep in the sandbox may be this much longer.
 */
#define GVISOR_TIMER_SLACK_NS 1000000

/* From now on, the system call returns `error` at once if the argument at `index` has this value.
 * The runtime's own filters come on top. Zero or negative errno. */
static int intercept(unsigned call, unsigned index, unsigned value, unsigned error)
{
    unsigned argument = (unsigned)(offsetof(struct seccomp_data, args) + index * sizeof(__u64));
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, argument),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) < 0 ? -errno : 0;
}

/* As it starts, each of runsc's five processes registers for a memory barrier that only its KVM
 * platform uses, and waits some 10 ms for the host's kernel. This lets that call succeed at once.
 */
static void skip_barrier_registration(void)
{
    /* Without this, it is only slower. */
    (void)intercept(SYS_membarrier, 0, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0);
}

/* Since 20250625, gVisor talks to each guest process through a seccomp notification. The cgroup
 * freezer makes Linux cancel that, and gVisor then kills the process: always up to 20260323, and
 * now and then in later releases. Where its probe for notifications gets EINVAL, as on Linux 4, it
 * uses a futex, as earlier releases always do. */
static int hide_seccomp_notify(void)
{
    return intercept(SYS_seccomp, 1, SECCOMP_FILTER_FLAG_NEW_LISTENER, EINVAL);
}

static _Noreturn void become(const sb_program *program, int errors)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    dup2(program->stdio ? program->stdio[0] : open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
    dup2(program->stdio ? program->stdio[1] : errors, 1);
    dup2(errors, 2);
    int result = program->cgroup ? sb_cgroup_enter(program->cgroup) : 0;
    if (result < 0) {
        dprintf(2, "cannot enter its cgroup: %s", strerror(-result));
        _exit(126);
    }
    /* When the whole machine runs out of memory, a sandbox should go before anything else. */
    (void)sb_smallfile_set("/proc/self", "oom_score_adj", "500");
    if (program->is_gvisor) {
        skip_barrier_registration();
        prctl(PR_SET_TIMERSLACK, GVISOR_TIMER_SLACK_NS);
    }
    if (program->is_gvisor && (result = hide_seccomp_notify()) < 0) {
        dprintf(2, "cannot install a seccomp filter: %s", strerror(-result));
        _exit(126);
    }
    /* Nobody else would hold it to its time limit. What it leaves running does not inherit this. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execve(program->argv[0], (char *const *)program->argv, (char *[]){"PATH=" SYSTEM_PATH, NULL});
    dprintf(2, "%s", strerror(errno));
    _exit(127);
}

/* False at the end of the pipe. */
static bool listen_to(sb_program *program, int errors)
{
    char chunk[4096];
    ssize_t got = read(errors, chunk, sizeof chunk);
    size_t used = strlen(program->said);
    snprintf(program->said + used, sizeof program->said - used, "%.*s", got < 0 ? 0 : (int)got,
             chunk);
    return got > 0;
}

static bool ends_in_time(sb_program *program, pid_t pid, int errors)
{
    SB_TREE_FD process = (int)syscall(SYS_pidfd_open, pid, 0);
    struct pollfd waits[] = {{errors, POLLIN, 0}, {process, POLLIN, 0}};
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (now = start; process >= 0 && now.tv_sec - start.tv_sec <= program->limit_s;) {
        (void)poll(waits, 2, 1000); /* A failure leaves no event, and is tried again. */
        if (waits[0].revents && !listen_to(program, errors))
            waits[0].fd = -1;
        if (waits[1].revents)
            return true;
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
    return false;
}

int sb_program_run(sb_program *program, sb_error *error)
{
    const char *name = program->argv[0];
    int ends[2];
    program->said[0] = 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return sb_fail_call(error, -errno, "cannot run %s", name);
    SB_TREE_FD errors = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        become(program, ends[1]);
    int result = pid < 0 ? -errno : 0, status = 0;
    close(ends[1]);
    if (result < 0)
        return sb_fail_call(error, result, "cannot run %s", name);
    bool ended = ends_in_time(program, pid, errors);
    if (!ended)
        kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    for (size_t size = strlen(program->said); size > 0 && program->said[size - 1] == '\n';)
        program->said[--size] = 0;
    if (!ended)
        return sb_fail(error, -ETIMEDOUT, "%s did not finish in %d s", name, program->limit_s);
    if (WIFSIGNALED(status))
        return sb_fail(error, -EIO, "%s was killed by signal %d", name, WTERMSIG(status));
    if (status == 0)
        return 0;
    bool full = strcasestr(program->said, "no space left on device");
    return sb_fail(error, full ? -ENOSPC : -EIO, "%s failed: %s", name, program->said);
}

int sb_program_version(const char *path, char *out, size_t size, sb_error *error)
{
    sb_program run = {.argv = (const char *[]){path, "--version", NULL},
                      .limit_s = SB_VERSION_LIMIT_S};
    int result = sb_program_run(&run, error);
    const char *version = strstr(run.said, "version ");
    version = version ? version + strlen("version ") : "unknown";
    snprintf(out, size, "%.*s", (int)strcspn(version, "\n"), version);
    return result;
}

int sb_program_find(const char *name, char out[PATH_MAX])
{
    for (const char *rest = SYSTEM_PATH; *rest; rest += strspn(rest, ":")) {
        int size = (int)strcspn(rest, ":");
        snprintf(out, PATH_MAX, "%.*s/%s", size, rest, name);
        if (access(out, X_OK) == 0)
            return 0;
        rest += size;
    }
    out[0] = 0;
    return -ENOENT;
}
