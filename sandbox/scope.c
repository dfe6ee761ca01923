#include "sandbox/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "sandbox/program.h"
#include "sandbox/smallfile.h"

#define START_LIMIT_MS 60000

bool sb_systemd_is_running(void)
{
    return access("/run/systemd/system", F_OK) == 0; /* As sd_booted(3) tests it. */
}

static bool is_unit(const char *folder)
{
    const char *suffix = strrchr(folder, '.');
    return suffix && (!strcmp(suffix, ".service") || !strcmp(suffix, ".scope"));
}

/* Before version 251 only root can read the mark, but a unit that is delegated to another user is
 * also made theirs. */
static bool is_delegated(const char *folder)
{
    struct stat own, parent;
    return getxattr(folder, "trusted.delegate", NULL, 0) > 0 ||
           getxattr(folder, "user.delegate", NULL, 0) > 0 ||
           (stat(folder, &own) == 0 && stat(sb_path_of("%s/..", folder).text, &parent) == 0 &&
            own.st_uid == geteuid() && parent.st_uid != own.st_uid);
}

size_t sb_delegated_prefix(const char *folder)
{
    sb_path unit = sb_path_of("%s", folder);
    for (char *slash; (slash = strrchr(unit.text, '/')); *slash = 0)
        if (is_unit(slash))
            return is_delegated(unit.text) ? strlen(unit.text) : 0;
    return 0;
}

/* Without default dependencies, a shutdown does not end the sandboxes while the gateway is still
 * hibernating them. `cat` echoes a byte once it is in the scope, and ends with its input. */
static _Noreturn void become_holder(const char *systemd_run, int lifeline)
{
    const char *const argv[] = {systemd_run,
                                geteuid() == 0 ? "--system" : "--user",
                                "--scope",
                                "--quiet",
                                "--collect",
                                "--description=cellgate's sandboxes",
                                "--property=Delegate=yes",
                                "--property=DefaultDependencies=no",
                                "--property=TasksMax=infinity",
                                "/bin/cat",
                                NULL};
    const char *folder = getenv("XDG_RUNTIME_DIR");
    sb_path variable = sb_path_of("XDG_RUNTIME_DIR=%s", folder ? folder : "");
    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(lifeline, fd);
    if (chdir("/") == 0)
        execve(systemd_run, (char *const *)argv, (char *[]){folder ? variable.text : NULL, NULL});
    dprintf(STDERR_FILENO, "%m");
    _exit(127);
}

static int await_holder(const sb_scope *scope, sb_error *error)
{
    char said[512] = "";
    struct pollfd wait = {.fd = scope->lifeline, .events = POLLIN};
    /* If the holder has failed already, what it said can still be read. */
    (void)send(scope->lifeline, "", 1, MSG_NOSIGNAL);
    for (size_t size = 0; size < sizeof said - 1;) {
        if (TEMP_FAILURE_RETRY(poll(&wait, 1, START_LIMIT_MS)) <= 0)
            return sb_fail(error, -ETIMEDOUT, "systemd-run did not start a scope in %d s",
                           START_LIMIT_MS / 1000);
        ssize_t got = recv(scope->lifeline, said + size, sizeof said - 1 - size, 0);
        if (got <= 0)
            break;
        size += (size_t)got;
        if (memchr(said, 0, size))
            return 0;
    }
    return sb_fail(error, -EIO, "systemd-run could not start a scope: %.*s",
                   (int)strcspn(said, "\r\n"), said);
}

int sb_scope_start(sb_scope *out, sb_error *error)
{
    char systemd_run[PATH_MAX];
    int ends[2];
    if (sb_program_find("systemd-run", systemd_run) < 0)
        return sb_fail(error, -ENOENT, "systemd-run was not found");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return sb_fail_call(error, -errno, "cannot run systemd-run");
    sb_scope scope = {.holder = fork(), .lifeline = ends[0]};
    if (scope.holder == 0)
        become_holder(systemd_run, ends[1]);
    int result = scope.holder < 0 ? sb_fail_call(error, -errno, "cannot run systemd-run") : 0;
    close(ends[1]);
    if (result < 0 || (result = await_holder(&scope, error)) < 0)
        sb_scope_abandon(&scope);
    else
        *out = scope;
    return result;
}

void sb_scope_abandon(const sb_scope *scope)
{
    close(scope->lifeline);
    if (scope->holder > 0 && kill(scope->holder, SIGKILL) == 0)
        waitpid(scope->holder, NULL, 0);
}
