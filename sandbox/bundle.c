#include "sandbox/bundle.h"

#include "sandbox/limits.h"
#include "sandbox/stage.h"
#include "sandbox/stream.h"

#define GUEST_OPEN_FILES 16384

static json_t *rlimit(const char *type, int most)
{
    return json_pack("{ss si si}", "type", type, "soft", most, "hard", most);
}

/* An init that starts as root leaves it before anything else, and drops every capability. */
static json_t *make_capabilities(const sb_bundle_plan *plan)
{
    json_auto_t *kept =
        plan->needs_setfcap && !plan->map_ids ? json_pack("[s]", "CAP_SETFCAP") : json_array();
    return json_pack("{sO sO s[] sO s[]}", "bounding", kept, "effective", kept, "inheritable",
                     "permitted", kept, "ambient");
}

/* A snapshot serves sessions with any limit on processes, so the init lowers that one later. */
static json_t *make_process(const sb_bundle_plan *plan)
{
    int id = plan->map_ids ? SB_GUEST_ID : 0;
    return json_pack("{s{sisi} s[s] s[] ss sb so s[ooo]}", "user", "uid", id, "gid", id, "args",
                     SB_GUEST_ASSETS "/init", "env", "cwd", "/", "noNewPrivileges", true,
                     "capabilities", make_capabilities(plan), "rlimits",
                     rlimit("RLIMIT_NPROC", SB_MAX_PROCESSES),
                     rlimit("RLIMIT_NOFILE", GUEST_OPEN_FILES), rlimit("RLIMIT_CORE", 0));
}

static json_t *fresh_mount(const char *destination, const char *type, json_t *options)
{
    return json_pack("{ss ss ss so}", "destination", destination, "type", type, "source", type,
                     "options", options);
}

static json_t *memory_mount(const sb_bundle_plan *plan, const char *destination, int64_t size_mb)
{
    json_t *size = json_sprintf("size=%lldm", (long long)size_mb);
    /* runc replaces the mode with that of the mount point, so the sandbox's user must own it. */
    json_t *owner = plan->host_kernel && plan->map_ids ? json_sprintf("uid=%d", SB_GUEST_ID) : NULL;
    return fresh_mount(destination, "tmpfs",
                       json_pack("[sssoo*]", "nosuid", "nodev", "mode=1777", size, owner));
}

static json_t *staged_mount(const char *destination, const char *source, const char *access)
{
    return json_pack("{ss ss ss s[ssss]}", "destination", destination, "type", "bind", "source",
                     source, "options", "rbind", "nosuid", "nodev", access);
}

static json_t *make_mounts(const sb_bundle_plan *plan)
{
    json_t *mounts = json_pack("[o]", fresh_mount("/proc", "proc", json_array()));
    if (plan->host_kernel) {
        json_t *terminals = json_pack("[sss]", "nosuid", "newinstance", "ptmxmode=0666");
        json_array_append_new(
            mounts,
            fresh_mount("/dev", "tmpfs", json_pack("[sss]", "nosuid", "mode=755", "size=1m")));
        json_array_append_new(mounts, fresh_mount("/dev/pts", "devpts", terminals));
    }
    if (plan->cgroup_files)
        json_array_append_new(mounts, memory_mount(plan, "/sys/fs/cgroup", 1));
    json_auto_t *common = json_pack("[ooooo]", memory_mount(plan, "/tmp", plan->tmp_mb),
                                    memory_mount(plan, "/dev/shm", plan->tmp_mb / 2),
                                    staged_mount(SB_GUEST_ASSETS, SB_STAGE_ASSETS, "ro"),
                                    staged_mount("/data", SB_STAGE_DATA, "ro"),
                                    staged_mount(SB_GUEST_WORKSPACE, SB_STAGE_WORKSPACE, "rw"));
    if (json_array_extend(mounts, common) == 0)
        return mounts;
    json_decref(mounts);
    return NULL;
}

static json_t *id_map(unsigned host_id)
{
    return json_pack("[{sisisi} {sisIsi}]", "containerID", 0, "hostID", SB_HOST_ROOT_ID, "size", 1,
                     "containerID", SB_GUEST_ID, "hostID", (json_int_t)host_id, "size", 1);
}

/* With the user namespace, no process of the runtime that outlives the launch is the host's root.
 */
static json_t *make_linux(const sb_bundle_plan *plan)
{
    json_t *namespaces = json_pack("[{ss}{ss}{ss}{ss}{ss}]", "type", "pid", "type", "network",
                                   "type", "ipc", "type", "uts", "type", "mount");
    if (!plan->map_ids)
        return json_pack("{so}", "namespaces", namespaces);
    if (json_array_append_new(namespaces, json_pack("{ss}", "type", "user")) < 0) {
        json_decref(namespaces);
        return NULL;
    }
    return json_pack("{so so so}", "namespaces", namespaces, "uidMappings", id_map(plan->user),
                     "gidMappings", id_map(plan->group));
}

json_t *sb_bundle_make(const sb_bundle_plan *plan)
{
    return json_pack("{ss ss s{sssb} so so so}", "ociVersion", "1.0.2", "hostname", "sandbox",
                     "root", "path", SB_STAGE_ROOT, "readonly", true, "process", make_process(plan),
                     "mounts", make_mounts(plan), "linux", make_linux(plan));
}
