#include "sandbox/launcher/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/launcher/builds.h"
#include "sandbox/launcher/operations.h"

#define RESPAWN_DELAY_MS 50
#define PROMOTE_EVERY_MS 50

static sb_operation_run *const operations[SB_OPERATIONS] = {
    [SB_DESCRIBE] = sb_run_describe,
    [SB_LAUNCH] = sb_run_launch,
    [SB_ATTACH] = sb_run_attach,
    [SB_CHECKPOINT] = sb_run_checkpoint,
    [SB_OPEN_VOLUME] = sb_run_open_volume,
    [SB_REMOVE] = sb_run_remove,
    [SB_LIST] = sb_run_list,
};

static void answer_failure(int socket, int code, sb_error *error)
{
    if (!json_string(error->text)) /* It quotes a name that is not UTF-8. */
        for (char *letter = error->text; *letter; letter++)
            *letter = (char)(*letter & 0x80 ? '?' : *letter);
    sb_answer answer = SB_ANSWER_EMPTY;
    answer.body = json_pack("{si ss}", "errno", -code, "message", error->text);
    sb_answer_send(socket, &answer);
}

static bool has_hung_up(int socket)
{
    struct pollfd state = {.fd = socket};
    return poll(&state, 1, 0) > 0;
}

/* Its exit gives back all that it holds. */
static _Noreturn void work(const sb_policy *policy, sb_verified *verified, const void *bytes,
                           size_t size, int socket)
{
    sb_job job = {.policy = policy, .verified = verified, .answer = SB_ANSWER_EMPTY};
    prctl(PR_SET_NAME, "cellgate-worker");
    job.answer.body = json_object();
    int result = sb_request_parse(bytes, size, &job.request)
                     ? operations[job.request.operation](&job)
                     : sb_fail(&job.error, -EINVAL, "the launcher got a malformed request");
    /* No record will ever name it, and the next start could not know that. */
    if (job.request.operation == SB_CHECKPOINT && result == 0 && has_hung_up(socket))
        (void)sb_state_remove("snapshots", job.request.snapshot);
    if (result < 0)
        answer_failure(socket, result, &job.error);
    else
        sb_answer_send(socket, &job.answer);
    close(socket);
    if (job.request.operation == SB_REMOVE)
        sb_builds_sweep(policy);
    _exit(0);
}

static _Noreturn void serve(const sb_policy *policy, int gateway)
{
    prctl(PR_SET_NAME, "cellgate-launch");
    sb_verified *verified = sb_verified_new();
    for (int workers = 0; !has_hung_up(gateway);) {
        while (workers > 0 && waitpid(-1, NULL, workers < SB_MAX_WORKERS ? WNOHANG : 0) > 0)
            workers--;
        char bytes[sizeof(sb_request) + 1];
        int socket;
        ssize_t size = sb_request_receive(gateway, bytes, sizeof bytes, &socket);
        if (socket < 0)
            continue;
        /* Without a worker, the gateway sees the socket close unanswered. */
        pid_t worker = fork();
        if (worker == 0) {
            close(gateway);
            work(policy, verified, bytes, (size_t)size, socket);
        }
        workers += worker > 0;
        close(socket);
    }
    /* On a busy machine a launch in the background would never end, and the next start waits. */
    for (pid_t ended = 0; ended >= 0;) {
        if (ended == 0)
            sb_promote_sandboxes(policy);
        if ((ended = waitpid(-1, NULL, WNOHANG)) == 0)
            usleep(PROMOTE_EVERY_MS * 1000);
    }
    sb_leave_sandboxes(policy);
    _exit(0);
}

static void detach(const sb_policy *policy)
{
    /* Signals are for the gateway, which needs the launcher in order to stop. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    close(policy->state.gateway_lock);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    close(null);
    umask(022);
    prctl(PR_SET_NAME, "cellgate-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static _Noreturn void keep(const sb_policy *policy, int gateway)
{
    detach(policy);
    sb_disown_copied_sandboxes();
    for (int status = SIGKILL; WIFSIGNALED(status);) {
        pid_t launcher = fork();
        if (launcher == 0)
            serve(policy, gateway);
        while (launcher > 0 && waitpid(-1, &status, 0) != launcher)
            continue;
        if (status != 0)
            usleep(RESPAWN_DELAY_MS * 1000);
    }
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    _exit(0);
}

int sb_launcher_start(const sb_policy *policy, pid_t *keeper)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    fflush(NULL);
    *keeper = fork();
    if (*keeper == 0) {
        close(ends[0]);
        keep(policy, ends[1]);
    }
    int result = *keeper < 0 ? -errno : ends[0];
    close(ends[1]);
    close(policy->state.launcher_lock);
    if (result < 0)
        close(ends[0]);
    return result;
}
