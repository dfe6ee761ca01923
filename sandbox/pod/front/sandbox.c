/* The init runs in namespaces of its own, as it does on a single machine. So a session's code has
 * no network whether or not the cluster enforces its policies, it can neither see nor signal this
 * process, and the end of the init is the end of all its processes and of its /tmp. */
#include "sandbox/pod/front/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/stream.h"

#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)
#define HOST_NAME "sandbox"

/* Formatted beforehand: the child of a process with threads may only make system calls. */
typedef struct {
    char user_map[32], group_map[32], tmp[48], shm[48];
} settings;

static bool set(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, strlen(text)) >= 0;
}

static bool furnish(const settings *with)
{
    const unsigned long plain = MS_NOSUID | MS_NODEV;
    (void)set("/proc/self/setgroups", "deny"); /* Linux needs it; gVisor lacks it. */
    if (!set("/proc/self/uid_map", with->user_map) || !set("/proc/self/gid_map", with->group_map))
        return false;
    /* Some versions of gVisor have it up already, and refuse this. */
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    (void)ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback);
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        continue;
    /* Made along with the user namespace, gVisor would give it to the outer one. */
    return unshare(CLONE_NEWNS) == 0 &&
           mount("proc", "/proc", "proc", plain | MS_NOEXEC, NULL) == 0 &&
           mount("tmpfs", "/tmp", "tmpfs", plain, with->tmp) == 0 &&
           mount("tmpfs", "/dev/shm", "tmpfs", plain, with->shm) == 0 &&
           mount("/dev/null", SB_POD_LAST_WORDS, NULL, MS_BIND, NULL) == 0 &&
           sethostname(HOST_NAME, strlen(HOST_NAME)) == 0 &&
           setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 &&
           prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

/* Its user is not root in the new namespace, so the init starts without any capability. */
static _Noreturn void become_init(const settings *with, int stream, int report)
{
    signal(SIGPIPE, SIG_DFL);
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (furnish(with) && dup2(stream, STDIN_FILENO) >= 0 && dup2(stream, STDOUT_FILENO) >= 0 &&
        dup2(null, STDERR_FILENO) >= 0)
        execve(SB_GUEST_ASSETS "/init", (char *[]){SB_GUEST_ASSETS "/init", NULL},
               (char *[]){NULL});
    int failure = errno;
    (void)!write(report, &failure, sizeof failure);
    _exit(1);
}

static void end(pod_sandbox *self)
{
    if (self->init > 0) {
        kill(self->init, SIGKILL);
        waitpid(self->init, NULL, 0);
    }
    if (self->stream >= 0)
        close(self->stream);
    self->init = 0;
    self->stream = -1;
    *self->id = 0;
}

static int start(pod_sandbox *self, const sb_pod_request *request)
{
    settings with;
    snprintf(with.user_map, sizeof with.user_map, "%d %u 1\n", SB_GUEST_ID, getuid());
    snprintf(with.group_map, sizeof with.group_map, "%d %u 1\n", SB_GUEST_ID, getgid());
    snprintf(with.tmp, sizeof with.tmp, "mode=1777,size=%um", request->memory_mb);
    snprintf(with.shm, sizeof with.shm, "mode=1777,size=%um", request->memory_mb / 2);
    int stream[2], report[2], failure = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, stream) < 0)
        return -errno;
    self->stream = stream[0];
    if (pipe2(report, O_CLOEXEC) < 0) {
        failure = errno;
    } else {
        self->init = (pid_t)syscall(SYS_clone, NAMESPACES | SIGCHLD, 0, 0, 0, 0);
        if (self->init == 0)
            become_init(&with, stream[1], report[1]);
        failure = self->init < 0 ? errno : 0;
        close(report[1]);
        (void)!read(report[0], &failure, sizeof failure); /* Nothing comes if it has started. */
        close(report[0]);
    }
    close(stream[1]);
    memcpy(self->id, request->sandbox, SB_ID_SIZE - 1);
    if (failure)
        end(self);
    return -failure;
}

static bool runs(pod_sandbox *self, const sb_pod_request *request)
{
    return *self->id && !strncmp(self->id, request->sandbox, SB_ID_SIZE);
}

static int32_t prepare(pod_sandbox *self, const sb_pod_request *request)
{
    bool starts = request->service == SB_POD_START;
    while (self->client >= 0 && (starts || runs(self, request))) {
        shutdown(self->client, SHUT_RDWR);
        pthread_cond_wait(&self->released, &self->lock);
    }
    if (request->service == SB_POD_ATTACH)
        return runs(self, request) ? 0 : -ESRCH;
    if (starts || runs(self, request))
        end(self);
    return starts ? start(self, request) : 0;
}

void pod_sandbox_serve(pod_sandbox *sandbox, sb_sealed *gateway, const sb_pod_request *request)
{
    pthread_mutex_lock(&sandbox->lock);
    int32_t result = prepare(sandbox, request);
    bool relays = result == 0 && request->service != SB_POD_STOP;
    if (relays)
        sandbox->client = gateway->fd;
    int stream = sandbox->stream;
    pthread_mutex_unlock(&sandbox->lock);
    if (sb_sealed_send(gateway, &result, sizeof result) == 0 && relays)
        (void)sb_sealed_relay(gateway, stream, stream); /* The next connection may do better. */
    if (!relays)
        return;
    pthread_mutex_lock(&sandbox->lock);
    sandbox->client = -1;
    pthread_cond_broadcast(&sandbox->released);
    pthread_mutex_unlock(&sandbox->lock);
}
