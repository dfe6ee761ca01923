#include "sandbox/cgroup.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/smallfile.h"

#define CPU_PERIOD_US 100000
#define FREEZE_LIMIT_MS 1000
#define DESTROY_LIMIT_MS 30000
#define DESTROY_RETRY_MS 2

typedef struct {
    sb_controller controller;
    const char *name;
} control;

static const control managed[] = {
    {SB_MEMORY, "memory.limit_in_bytes"},
    {SB_MEMORY, "memory.memsw.limit_in_bytes"},
    {SB_MEMORY, "memory.max"},
    {SB_CPU, "cpu.cfs_quota_us"},
    {SB_CPU, "cpu.shares"},
    {SB_CPU, "cpu.max"},
    {SB_CPU, "cpu.weight"},
    {SB_CPU, "cpu.idle"},
    {SB_FREEZER, "freezer.state"},
    {SB_FREEZER, "cgroup.freeze"},
    {SB_PIDS, "pids.max"},
};

sb_cgroup sb_cgroup_below(const sb_cgroup *home, const char *id)
{
    sb_cgroup cgroup = {.version = home->version};
    for (int i = 0; home->version && i < SB_CONTROLLERS; i++)
        snprintf(cgroup.folders[i], SB_CGROUP_PATH_SIZE, "%s/cellgate-%s", home->folders[i], id);
    return cgroup;
}

static int if_present(int result)
{
    return result == -ENOENT ? 0 : result;
}

int sb_cgroup_create(const sb_cgroup *cgroup, uid_t manager)
{
    if (!cgroup->version)
        return 0;
    for (int i = 0; i < SB_CONTROLLERS; i++)
        if (mkdir(cgroup->folders[i], 0755) < 0 && errno != EEXIST)
            return -errno;
    for (size_t i = 0; i < sizeof managed / sizeof *managed; i++) {
        sb_path path = sb_path_of("%s/%s", cgroup->folders[managed[i].controller], managed[i].name);
        if (chown(path.text, manager, (gid_t)-1) < 0 && errno != ENOENT)
            return -errno;
    }
    /* Swap would be memory beyond the limit, and a sandbox with one process less is of no use. */
    const char *memory = cgroup->folders[SB_MEMORY];
    if (cgroup->version == 1)
        return if_present(sb_smallfile_set(memory, "memory.swappiness", "0"));
    int result = if_present(sb_smallfile_set(memory, "memory.swap.max", "0"));
    return result < 0 ? result : if_present(sb_smallfile_set(memory, "memory.oom.group", "1"));
}

int sb_cgroup_enter(const sb_cgroup *cgroup)
{
    if (cgroup->version == 2)
        return sb_smallfile_set(cgroup->folders[0], "cgroup.procs", "0");
    /* Unlike cgroup.procs, `tasks` takes no lock that every fork on the machine shares. */
    int result = 0;
    for (int i = 0; cgroup->version && result == 0 && i < SB_CONTROLLERS; i++)
        result = sb_smallfile_set(cgroup->folders[i], "tasks", "0");
    return result;
}

int sb_cgroup_take(const sb_cgroup *cgroup, pid_t pid)
{
    int result = pid > 1 ? 0 : -ESRCH;
    for (int i = 0; cgroup->version && result == 0 && i < SB_CONTROLLERS; i++)
        result = sb_smallfile_set(cgroup->folders[i], "cgroup.procs", "%d", pid);
    return result;
}

static void kill_members(const sb_cgroup *cgroup)
{
    const char *folder = cgroup->folders[SB_FREEZER];
    if (cgroup->version == 2 && sb_smallfile_set(folder, "cgroup.kill", "1") == 0)
        return;
    /* A frozen process cannot exit, so its id is not given to another before the signal. */
    if (sb_cgroup_freeze(cgroup, true) < 0)
        return;
    FILE *members = fopen(sb_path_of("%s/cgroup.procs", folder).text, "re");
    for (char line[32]; members && fgets(line, sizeof line, members);) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1)
            kill(pid, SIGKILL);
    }
    if (members)
        fclose(members);
    (void)sb_cgroup_freeze(cgroup, false); /* If this fails, so does the removal. */
}

int sb_cgroup_destroy(const sb_cgroup *cgroup)
{
    (void)sb_cgroup_set_background(cgroup, false); /* Exiting takes CPU time too. */
    for (int waited_ms = 0; cgroup->version; waited_ms += DESTROY_RETRY_MS) {
        if (waited_ms % 100 == 0)
            kill_members(cgroup);
        int result = 0;
        for (int i = 0; result == 0 && i < SB_CONTROLLERS; i++)
            result = rmdir(cgroup->folders[i]) < 0 ? if_present(-errno) : 0;
        if (result != -EBUSY || waited_ms > DESTROY_LIMIT_MS)
            return result;
        usleep(DESTROY_RETRY_MS * 1000);
    }
    return 0;
}

static int limit_memory(const sb_cgroup *cgroup, int64_t bytes)
{
    const char *folder = cgroup->folders[SB_MEMORY];
    if (sb_cgroup_memory_bytes(cgroup) > bytes)
        return -EBUSY;
    if (cgroup->version == 2)
        return sb_smallfile_set(folder, "memory.max", "%" PRId64, bytes);
    /* The limit with swap may never be below the other: it goes first up, and last down. */
    int with_swap = sb_smallfile_set(folder, "memory.memsw.limit_in_bytes", "%" PRId64, bytes);
    int result = sb_smallfile_set(folder, "memory.limit_in_bytes", "%" PRId64, bytes);
    if (result < 0 || if_present(with_swap) == 0)
        return result;
    return sb_smallfile_set(folder, "memory.memsw.limit_in_bytes", "%" PRId64, bytes);
}

static int limit_cpu(const sb_cgroup *cgroup, double cpus)
{
    const char *folder = cgroup->folders[SB_CPU];
    int64_t quota_us = (int64_t)(cpus * CPU_PERIOD_US);
    if (cgroup->version == 2)
        return sb_smallfile_set(folder, "cpu.max", "%" PRId64 " %d", quota_us, CPU_PERIOD_US);
    int result = sb_smallfile_set(folder, "cpu.cfs_quota_us", "%" PRId64, quota_us);
    /* Version 1 refuses a quota above an ancestor's, which is then the stricter limit. */
    return result == -EINVAL ? sb_smallfile_set(folder, "cpu.cfs_quota_us", "-1") : result;
}

int sb_cgroup_limit(const sb_cgroup *cgroup, const sb_limits *limits)
{
    if (!cgroup->version)
        return 0;
    int result = limit_memory(cgroup, limits->memory_mb << 20);
    if (result == 0)
        result = limit_cpu(cgroup, limits->cpus);
    /* The guest's own limit gives a clean error. This one guards the host, where gVisor needs a
     * few threads for each of the guest's. */
    int64_t host_threads = 4 * limits->processes + 512;
    return result < 0
               ? result
               : sb_smallfile_set(cgroup->folders[SB_PIDS], "pids.max", "%" PRId64, host_threads);
}

int sb_cgroup_set_background(const sb_cgroup *cgroup, bool background)
{
    const char *folder = cgroup->folders[SB_CPU];
    if (!cgroup->version)
        return 0;
    /* Since Linux 5.15, which also lets others take the CPU from it at once. */
    int result = sb_smallfile_set(folder, "cpu.idle", "%d", background);
    if (result != -ENOENT)
        return result;
    return cgroup->version == 2
               ? sb_smallfile_set(folder, "cpu.weight", "%d", background ? 1 : 100)
               : sb_smallfile_set(folder, "cpu.shares", "%d", background ? 10 : 1024);
}

int sb_cgroup_freeze(const sb_cgroup *cgroup, bool frozen)
{
    const char *folder = cgroup->folders[SB_FREEZER];
    if (cgroup->version == 1)
        return sb_smallfile_set(folder, "freezer.state", "%s", frozen ? "FROZEN" : "THAWED");
    return cgroup->version ? sb_smallfile_set(folder, "cgroup.freeze", "%d", frozen) : 0;
}

static bool is_freezing(const sb_cgroup *cgroup)
{
    const char *folder = cgroup->folders[SB_FREEZER];
    char text[128];
    if (cgroup->version == 1)
        return !sb_smallfile_read(folder, "freezer.state", text, sizeof text) &&
               strstr(text, "FREEZING");
    return !sb_smallfile_read(folder, "cgroup.freeze", text, sizeof text) && *text == '1' &&
           !sb_smallfile_read(folder, "cgroup.events", text, sizeof text) &&
           strstr(text, "frozen 0");
}

void sb_cgroup_await_frozen(const sb_cgroup *cgroup)
{
    for (int waited_ms = 0; cgroup->version && waited_ms < FREEZE_LIMIT_MS && is_freezing(cgroup);
         waited_ms++)
        usleep(1000);
}

/* Adds up the lines that start with either key. */
static int64_t read_sum(const sb_cgroup *cgroup, control file, const char *key, const char *other)
{
    char text[8192];
    if (!cgroup->version ||
        sb_smallfile_read(cgroup->folders[file.controller], file.name, text, sizeof text) < 0)
        return 0;
    int64_t sum = 0;
    char *rest = text;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (!strncmp(line, key, strlen(key)))
            sum += strtoll(line + strlen(key), NULL, 10);
        else if (other && !strncmp(line, other, strlen(other)))
            sum += strtoll(line + strlen(other), NULL, 10);
    }
    return sum;
}

int64_t sb_cgroup_cpu_us(const sb_cgroup *cgroup)
{
    return cgroup->version == 2
               ? read_sum(cgroup, (control){SB_CPU, "cpu.stat"}, "usage_usec ", NULL)
               : read_sum(cgroup, (control){SB_CPUACCT, "cpuacct.usage"}, "", NULL) / 1000;
}

int64_t sb_cgroup_memory_bytes(const sb_cgroup *cgroup)
{
    const control file = {SB_MEMORY, "memory.stat"};
    return cgroup->version == 2 ? read_sum(cgroup, file, "anon ", "shmem ")
                                : read_sum(cgroup, file, "total_rss ", "total_shmem ");
}

int64_t sb_cgroup_oom_kills(const sb_cgroup *cgroup)
{
    const char *name = cgroup->version == 2 ? "memory.events" : "memory.oom_control";
    return read_sum(cgroup, (control){SB_MEMORY, name}, "oom_kill ", NULL);
}

void sb_cgroup_to_json(const sb_cgroup *cgroup, json_t *object)
{
    json_t *folders = json_array();
    for (int i = 0; cgroup->version && i < SB_CONTROLLERS; i++)
        json_array_append_new(folders, json_string(cgroup->folders[i]));
    json_object_set_new(object, "cgroup_version", json_integer(cgroup->version));
    json_object_set_new(object, "cgroups", folders);
}

sb_cgroup sb_cgroup_from_json(const json_t *object)
{
    sb_cgroup cgroup = {0};
    for (size_t i = 0; i < SB_CONTROLLERS; i++) {
        const json_t *folder = json_array_get(json_object_get(object, "cgroups"), i);
        if (!json_is_string(folder))
            return cgroup;
        snprintf(cgroup.folders[i], SB_CGROUP_PATH_SIZE, "%s", json_string_value(folder));
    }
    cgroup.version = (int)json_integer_value(json_object_get(object, "cgroup_version"));
    return cgroup;
}
