#include "gateway/client/cli/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"

#define START_LIMIT_MS 120000
#define STOP_LIMIT_MS 60000
#define LOG_TAIL_BYTES 1500

static const char announcement[] = "cellgate is listening on ";

/* Ours, with `assignment` in place of any CELLGATE_TOKEN. */
static char **environment_with(char *assignment)
{
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **variables = (char **)gw_alloc((count + 2) * sizeof *variables);
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "CELLGATE_TOKEN=", strlen("CELLGATE_TOKEN=")) != 0)
            variables[kept++] = environ[i];
    variables[kept] = assignment;
    return variables;
}

static char **arguments_with(gw_embedded *self, char *const *flags)
{
    /* Preloading would only make a cold kernel import what the code may not need. */
    char *fixed[] = {"cellgate", "serve",      "--ephemeral", "--listen=127.0.0.1:0",
                     "--pool=0", "--preload=", "--state-dir", self->state_dir};
    size_t fixed_count = sizeof fixed / sizeof *fixed, count = 0;
    while (flags[count])
        count++;
    char **argv = (char **)gw_alloc((fixed_count + count + 1) * sizeof *argv);
    for (size_t i = 0; i < fixed_count + count; i++)
        argv[i] = i < fixed_count ? fixed[i] : flags[i - fixed_count];
    return argv;
}

/* Zero or an errno. */
static int spawn(gw_embedded *self, char *const *flags, int output)
{
    char assignment[sizeof self->token + 16];
    snprintf(assignment, sizeof assignment, "CELLGATE_TOKEN=%s", self->token);
    char **variables = environment_with(assignment);
    char **argv = arguments_with(self, flags);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, self->log, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* In a session of its own, Ctrl-C reaches only the client, which interrupts the cell. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    int result = posix_spawn(&self->pid, "/proc/self/exe", &actions, &attributes, argv, variables);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free((void *)variables);
    free((void *)argv);
    return result;
}

static bool read_url(gw_embedded *self)
{
    char said[4096];
    int64_t deadline_ms = gw_clock_us() / 1000 + START_LIMIT_MS;
    for (size_t size = 0; size < sizeof said - 1;) {
        int64_t left_ms = deadline_ms - gw_clock_us() / 1000;
        struct pollfd wait = {.fd = self->output, .events = POLLIN};
        int ready = left_ms > 0 ? poll(&wait, 1, (int)left_ms) : 0;
        if (ready < 0 && errno == EINTR)
            continue;
        ssize_t got = ready > 0 ? read(self->output, said + size, sizeof said - 1 - size) : 0;
        if (got <= 0)
            break;
        size += (size_t)got;
        said[size] = '\0';
        const char *url = strstr(said, announcement);
        if (url && strchr(url, '\n')) {
            url += strlen(announcement);
            snprintf(self->url, sizeof self->url, "%.*s", (int)strcspn(url, " \n"), url);
            return true;
        }
    }
    return false;
}

static bool fail_with_log(const gw_embedded *self, gw_error *error)
{
    char tail[LOG_TAIL_BYTES];
    off_t end = lseek(self->log, 0, SEEK_END);
    ssize_t size =
        pread(self->log, tail, sizeof tail, end > LOG_TAIL_BYTES ? end - LOG_TAIL_BYTES : 0);
    while (size > 0 && tail[size - 1] == '\n')
        size--;
    return size > 0 ? gw_fail(error, 503, "unreachable", "%.*s", (int)size, tail)
                    : gw_fail(error, 503, "unreachable", "it did not listen, and gave no reason");
}

static bool start(gw_embedded *self, char *const *flags, gw_error *error)
{
    unsigned char secret[(sizeof self->token - 1) / 2];
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(self->token, sizeof self->token, secret, sizeof secret);
    /* Not /tmp, which is often memory: the workspaces go here. */
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent == '/' ? parent : "/var/tmp";
    snprintf(self->state_dir, sizeof self->state_dir, "%s/cellgate-XXXXXX", parent);
    if (!mkdtemp(self->state_dir)) {
        *self->state_dir = '\0';
        return gw_fail(error, 500, "io_error", "cannot make a folder in %s: %m", parent);
    }
    int ends[2];
    self->log = memfd_create("cellgate-log", MFD_CLOEXEC);
    if (self->log < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return gw_fail(error, 500, "io_error", "cannot start a gateway: %m");
    self->output = ends[0];
    int result = spawn(self, flags, ends[1]);
    close(ends[1]);
    if (result != 0)
        return gw_fail(error, 500, "io_error", "cannot start a gateway: %s", strerror(result));
    return read_url(self) || fail_with_log(self, error);
}

gw_embedded *gw_embedded_start_with(char *const *flags, gw_error *error)
{
    gw_embedded *self = gw_alloc(sizeof *self);
    self->output = self->log = -1;
    if (!start(self, flags, error))
        gw_embedded_stop(&self);
    return self;
}

gw_embedded *gw_embedded_start(gw_error *error)
{
    gw_error cause;
    gw_embedded *self = gw_embedded_start_with((char *[]){NULL}, &cause);
    if (!self)
        gw_fail(error, cause.status, cause.code,
                "no gateway is running, and one could not be started. Set CELLGATE_URL, or see "
                "`cellgate doctor`.\n%s",
                cause.message);
    return self;
}

static void end_child(pid_t pid)
{
    kill(pid, SIGTERM);
    for (int waited_ms = 0; waited_ms < STOP_LIMIT_MS; waited_ms += 5) {
        if (waitpid(pid, NULL, WNOHANG) != 0)
            return;
        usleep(5000);
    }
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

void gw_embedded_stop(gw_embedded **embedded_p)
{
    gw_embedded *self = *embedded_p;
    if (!self)
        return;
    if (self->pid > 0)
        end_child(self->pid);
    /* The child removes the folder. This is for one that failed before it got that far. */
    if (*self->state_dir)
        rmdir(self->state_dir);
    if (self->output >= 0)
        close(self->output);
    if (self->log >= 0)
        close(self->log);
    sodium_memzero(self->token, sizeof self->token);
    free(self);
    *embedded_p = NULL;
}
