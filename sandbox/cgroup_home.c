/* Where in the cgroup tree the sandboxes go. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/cgroup.h"
#include "sandbox/scope.h"
#include "sandbox/smallfile.h"

#define LEAF "cellgate-gateway"
/* Room for the name of a sandbox's cgroup. */
#define MAX_HOME_BYTES (SB_CGROUP_PATH_SIZE - 64)

static const char *const controller_names[SB_CONTROLLERS] = {"memory", "cpu", "cpuacct", "freezer",
                                                             "pids"};

static bool has_word(const char *list, const char *word)
{
    for (size_t size; *list; list += size + (list[size] != 0)) {
        size = strcspn(list, ", \n");
        if (size == strlen(word) && !strncmp(list, word, size))
            return true;
    }
    return false;
}

/* `process` is its folder in /proc, and `controller` is NULL for version 2. */
static bool read_path(const char *process, const char *controller, char out[SB_CGROUP_PATH_SIZE])
{
    char text[8192], *rest = text;
    if (sb_smallfile_read(process, "cgroup", text, sizeof text) < 0)
        return false;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && (controller ? has_word(controllers, controller) : !*controllers))
            return snprintf(out, SB_CGROUP_PATH_SIZE, "%s", line[1] ? line : "") < MAX_HOME_BYTES;
    }
    return false;
}

/* Gives a process's cgroup, and the length of the mount point at its start, or zero. */
static size_t find_folder(const char *process, const char *controller,
                          char out[SB_CGROUP_PATH_SIZE])
{
    char own[SB_CGROUP_PATH_SIZE], line[4096], root[512], point[512], type[32], options[512];
    FILE *mounts = read_path(process, controller, own) ? fopen("/proc/self/mountinfo", "re") : NULL;
    size_t found = 0;
    while (mounts && !found && fgets(line, sizeof line, mounts)) {
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %511s %511s", root, point) != 2 ||
            sscanf(tail, " - %31s %*s %511s", type, options) != 2 ||
            strcmp(type, controller ? "cgroup" : "cgroup2") != 0 ||
            (controller && !has_word(options, controller)))
            continue;
        size_t hidden = root[1] ? strlen(root) : 0; /* A container sees only its own part. */
        if (!strncmp(own, root, hidden) &&
            snprintf(out, SB_CGROUP_PATH_SIZE, "%s%s", point, own + hidden) < MAX_HOME_BYTES)
            found = strlen(point);
    }
    if (mounts)
        fclose(mounts);
    return found;
}

/* Does all that a launch would, since permissions alone do not tell. */
static int try_home(const sb_cgroup *home)
{
    char name[32];
    snprintf(name, sizeof name, "probe-%d", getpid());
    sb_cgroup probe = sb_cgroup_below(home, name);
    int result = sb_cgroup_create(&probe, geteuid());
    if (result == 0)
        result = sb_cgroup_limit(&probe, &SB_DEFAULT_LIMITS);
    pid_t child = result == 0 ? fork() : -1;
    if (child == 0)
        _exit(-sb_cgroup_enter(&probe));
    int status;
    if (result == 0)
        result = child < 0 || waitpid(child, &status, 0) < 0 ? -errno : -WEXITSTATUS(status);
    (void)sb_cgroup_destroy(&probe); /* It is empty, or was never made. */
    return result;
}

static void move_to_leaf(const char *folder, pid_t pid)
{
    char members[64], alone[32];
    snprintf(alone, sizeof alone, "%d\n", pid);
    if (sb_smallfile_read(folder, "cgroup.procs", members, sizeof members) < 0 ||
        strcmp(members, alone) != 0)
        return;
    sb_path leaf = sb_path_of("%s/" LEAF, folder);
    if (mkdir(leaf.text, 0755) == 0 || errno == EEXIST)
        /* After a failure the folder is found to be of no use. */
        (void)sb_smallfile_set(leaf.text, "cgroup.procs", "%d", pid);
}

/* A cgroup of version 2 that has processes cannot have limited children, so this climbs until it
 * finds one without, as far as the first `top_size` bytes of `folder`. `pid` is in `folder`. */
static int climb(char *folder, size_t top_size, pid_t pid, sb_cgroup *home, sb_error *error)
{
    if (strcmp(strrchr(folder, '/'), "/" LEAF) != 0)
        move_to_leaf(folder, pid);
    for (home->version = 2;; *strrchr(folder, '/') = 0) {
        for (int i = 0; i < SB_CONTROLLERS; i++)
            snprintf(home->folders[i], SB_CGROUP_PATH_SIZE, "%s", folder);
        int result = sb_smallfile_set(folder, "cgroup.subtree_control", "+memory +cpu +pids");
        if (result == 0)
            result = try_home(home);
        if (result == 0)
            return 0;
        if (strlen(folder) <= top_size)
            return sb_fail_call(error, result, "cannot make a cgroup below %s", folder);
    }
}

/* The scope is for the rest of this process's life, so its lifeline is never closed. */
static int make_scope_home(sb_cgroup *home, sb_error *error)
{
    sb_scope scope;
    int result = sb_scope_start(&scope, error);
    if (result < 0)
        return result;
    char folder[SB_CGROUP_PATH_SIZE];
    result = find_folder(sb_path_of("/proc/%d", scope.holder).text, NULL, folder)
                 ? climb(folder, strlen(folder), scope.holder, home, error)
                 : sb_fail(error, -ENOENT, "cannot find the cgroup of systemd's new scope");
    if (result < 0)
        sb_scope_abandon(&scope);
    return result;
}

static int find_unified_home(char *folder, size_t mount_size, sb_cgroup *home, sb_error *error)
{
    if (!sb_systemd_is_running())
        return climb(folder, mount_size, getpid(), home, error);
    size_t unit_size = sb_delegated_prefix(folder);
    return unit_size && climb(folder, unit_size, getpid(), home, error) == 0
               ? 0
               : make_scope_home(home, error);
}

int sb_cgroup_find_home(sb_cgroup *out, sb_error *error)
{
    sb_cgroup home = {.version = 1};
    int found = 0;
    while (found < SB_CONTROLLERS &&
           find_folder("/proc/self", controller_names[found], home.folders[found]))
        found++;
    char folder[SB_CGROUP_PATH_SIZE];
    size_t mount_size = found ? 0 : find_folder("/proc/self", NULL, folder);
    if (found < SB_CONTROLLERS && !mount_size)
        return sb_fail(error, -ENOENT, "the cgroup controller %s is not mounted",
                       controller_names[found]);
    int result = found ? try_home(&home) : find_unified_home(folder, mount_size, &home, error);
    if (result == 0)
        *out = home;
    else if (found)
        sb_fail_call(error, result, "cannot make a cgroup below %s", home.folders[0]);
    return result;
}
