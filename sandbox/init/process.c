#include "sandbox/init/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "sandbox/init/seccomp.h"
#include "sandbox/stream.h"

/* Well below how long the gateway waits for the processes to be stopped. */
#define MOVE_LIMIT_MS 30000

static int write_setting(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = write(fd, text, strlen(text)) < 0 ? -errno : 0;
    close(fd);
    return result;
}

/* A gateway without root can map one id alone, and runsc needs that to be 0. A user namespace
 * inside the sandbox gives the same owner the usual id. */
static int become_guest_user(void)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return -errno;
    char map[32];
    snprintf(map, sizeof map, "%d 0 1\n", SB_GUEST_ID);
    (void)write_setting("/proc/self/setgroups", "deny"); /* Linux needs it; gVisor lacks it. */
    int result = write_setting("/proc/self/uid_map", map);
    if (result == 0)
        result = write_setting("/proc/self/gid_map", map);
    if (result < 0)
        return result;
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        continue;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {{0}};
    return syscall(SYS_capset, &header, none) < 0 ? -errno : 0;
}

int init_process_leave_root(void)
{
    int result = getuid() == 0 ? become_guest_user() : 0;
    return result < 0 ? result : init_seccomp_install();
}

static _Noreturn void become(const char *folder, char **argv, char **env, const int stdio[3])
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    for (int fd = 0; fd < 3; fd++)
        dup2(stdio[fd], fd);
    environ = env;
    const char *culprit = folder;
    if (chdir(folder) == 0) {
        execvp(argv[0], argv);
        culprit = argv[0];
    }
    dprintf(STDERR_FILENO, "%s: %s\n", culprit, strerror(errno));
    _exit(127);
}

pid_t init_process_start(char **words, size_t count, const int stdio[3])
{
    size_t argc = count > 2 ? strtoul(words[1], NULL, 10) : 0;
    if (argc == 0 || argc > count - 2)
        return -EINVAL;
    /* Moving the arguments over their count makes room for their terminator. */
    memmove(words + 1, words + 2, argc * sizeof *words);
    words[1 + argc] = NULL;
    pid_t pid = fork();
    if (pid == 0)
        become(words[0], words + 1, words + 2 + argc, stdio);
    return pid < 0 ? -errno : pid;
}

static pid_t next_process(DIR *all)
{
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 1)
            return pid;
    }
    if (all)
        closedir(all);
    return 0;
}

static size_t read_detail(pid_t pid, const char *name, char *out, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, out, size - 1);
    if (fd >= 0)
        close(fd);
    got = got < 0 ? 0 : got;
    out[got] = 0;
    return (size_t)got;
}

/* Python's multiprocessing leaves servers behind that only ever wait. */
static bool only_waits(pid_t pid)
{
    static const char *const marks[] = {"from multiprocessing.resource_tracker import main",
                                        "from multiprocessing.forkserver import main"};
    char command[512];
    size_t size = read_detail(pid, "cmdline", command, sizeof command);
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (memmem(command, size, marks[i], strlen(marks[i])))
            return true;
    return false;
}

int init_process_census(pid_t kernel, unsigned long long *ticks)
{
    enum { FIELDS_FROM_STATE_TO_UTIME = 11 };
    int count = 0;
    *ticks = 0;
    DIR *all = opendir("/proc");
    for (pid_t pid; (pid = next_process(all));) {
        char line[1024];
        read_detail(pid, "stat", line, sizeof line);
        char *field = strrchr(line, ')');
        if (!field || !field[1] || field[2] == 'Z')
            continue;
        count += pid != kernel && !only_waits(pid);
        for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_UTIME; i++)
            field = strchr(field + 1, ' ');
        for (int i = 0; field && i < 2; i++)
            *ticks += strtoull(field, &field, 10);
    }
    return count;
}

static bool is_stale(const char *link, char *name, size_t size)
{
    ssize_t length = readlink(link, name, size - 1);
    name[length < 0 ? 0 : length] = 0;
    if (strncmp(name, SB_GUEST_WORKSPACE "/", sizeof SB_GUEST_WORKSPACE) != 0)
        return false;
    struct stat held, named;
    return lstat(name, &named) < 0 || (stat(link, &held) == 0 && held.st_ino != named.st_ino);
}

/* A name with a line break, which is escaped or runs on in the next line, is passed over. */
static bool maps_stale_file(pid_t pid, char *name, size_t size)
{
    char line[PATH_MAX + 128];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    bool stale = false;
    while (maps && fgets(line, sizeof line, maps)) {
        int at = 0; /* Of the inode, which the name follows. */
        (void)sscanf(line, "%*[0-9a-f]-%*[0-9a-f] %*s %*s %*s %n", &at);
        if (stale && at)
            break;
        char *path;
        ino_t inode = strtoull(line + at, &path, 10);
        path += strspn(path, " ");
        path[strcspn(path, "\n")] = 0;
        struct stat named;
        stale = at && !strncmp(path, SB_GUEST_WORKSPACE "/", sizeof SB_GUEST_WORKSPACE) &&
                !strstr(path, "\\012") && (lstat(path, &named) < 0 || named.st_ino != inode);
        snprintf(name, size, "%s", path);
    }
    if (maps)
        (void)fclose(maps); /* It was only read. */
    return stale;
}

static bool holds_stale_file(pid_t pid, char *name, size_t size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/cwd", pid);
    bool stale = is_stale(path, name, size);
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *files = opendir(path);
    for (const struct dirent *entry; !stale && files && (entry = readdir(files));) {
        snprintf(path, sizeof path, "/proc/%d/fd/%s", pid, entry->d_name);
        stale = is_stale(path, name, size);
    }
    if (files)
        closedir(files);
    return stale || maps_stale_file(pid, name, size);
}

static int stop_unless_stale(char *name, size_t size)
{
    (void)kill(-1, SIGSTOP); /* Fails only when there is nobody to stop. */
    DIR *all = opendir("/proc");
    for (pid_t pid; (pid = next_process(all));) {
        if (holds_stale_file(pid, name, size)) {
            closedir(all);
            init_process_continue();
            return -ESTALE;
        }
    }
    name[0] = 0;
    return 0;
}

/* The Python kernel can exchange its stale files for copies (sandbox/agent/unlinked_files.py). */
static void have_stale_files_moved(void)
{
    struct sockaddr_un address = {AF_UNIX, SB_GUEST_RUNTIME "/unlinked-files"};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        (void)poll(&(struct pollfd){fd, POLLIN, 0}, 1, MOVE_LIMIT_MS); /* The caller checks. */
    close(fd);
}

int init_process_quiesce(char *name, size_t size)
{
    if (stop_unless_stale(name, size) == 0)
        return 0;
    have_stale_files_moved();
    return stop_unless_stale(name, size);
}

void init_process_continue(void)
{
    (void)kill(-1, SIGCONT); /* Fails only when there is nobody to continue. */
}
