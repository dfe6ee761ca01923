/* Snapshots. The manifest is written last, so a folder without one is no snapshot. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "sandbox/copy.h"
#include "sandbox/image/tree.h"
#include "sandbox/launcher/builds.h"
#include "sandbox/launcher/manifest.h"
#include "sandbox/launcher/operations.h"
#include "sandbox/stage.h"
#include "sandbox/volume.h"

sb_limits sb_limits_with_headroom(const sb_limits *limits)
{
    sb_limits roomy = *limits;
    roomy.memory_mb += 256 + limits->memory_mb;
    roomy.cpus = limits->cpus < 4 ? 4 : limits->cpus;
    return roomy;
}

/* A file in memory counts against the cgroup that wrote it for as long as it exists, so the
 * runtime's files give way to copies of our own. */
static int take_over_files(void)
{
    struct statfs system;
    SB_TREE_NAMES names = {0};
    SB_TREE_FD folder = open(SB_STAGE_SNAPSHOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fstatfs(folder, &system) < 0)
        return -errno;
    int result = system.f_type == TMPFS_MAGIC ? sb_tree_list(folder, &names) : 0;
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        SB_TREE_FD theirs = openat(folder, names.items[i], O_RDONLY | O_CLOEXEC);
        SB_TREE_FD ours =
            theirs < 0 || unlinkat(folder, names.items[i], 0) < 0
                ? -1
                : openat(folder, names.items[i], O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
        ssize_t moved = ours < 0 ? -1 : 1;
        while (moved > 0)
            moved = sendfile(ours, theirs, NULL, INT_MAX);
        result = moved < 0 ? -errno : 0;
    }
    return result;
}

static int save_memory(sb_job *job, const sb_host *host, const json_t *record)
{
    sb_cgroup cgroup = sb_cgroup_from_json(record);
    sb_limits roomy = sb_limits_with_headroom(&job->request.limits);
    (void)sb_cgroup_limit(&cgroup, &roomy); /* It may well fit without. */
    const char *command[] = {"checkpoint", "--compression=none", "--leave-running",
                             ("--image-path=" SB_STAGE_SNAPSHOT), NULL};
    int result = sb_runtime_run(host->runtime, host->program, command, job->request.sandbox,
                                &(sb_program){.limit_s = SB_STEP_LIMIT_S}, &job->error);
    if (result == 0 && (result = take_over_files()) < 0)
        sb_fail_call(&job->error, result, "cannot write the snapshot");
    SB_TREE_FD folder = open(SB_STAGE_SNAPSHOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (result < 0)
        (void)sb_tree_empty(folder); /* Its removal tries again. */
    /* One that has grown into the headroom must not keep it. */
    if (sb_cgroup_limit(&cgroup, &job->request.limits) < 0) {
        (void)sb_cgroup_destroy(&cgroup); /* Its removal tries again. */
        return sb_fail(&job->error, -EBUSY,
                       "the sandbox passed its memory limit while it was saved");
    }
    return result;
}

/* Lists the runtime's files with their sizes, and returns the room that they take. */
static int64_t list_files(sb_job *job, int folder, json_t *sizes)
{
    SB_TREE_NAMES names = {0};
    int64_t bytes = sb_tree_list(folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        SB_TREE_FD fd = openat(folder, names.items[i], O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0 ||
            ((job->request.flags & SB_DURABLE) && fsync(fd) < 0))
            return -errno;
        json_object_set_new(sizes, names.items[i], json_integer(status.st_size));
        bytes += status.st_size;
    }
    return bytes;
}

/* Returns the room that the copy takes. */
static int64_t save_workspace(sb_job *job, const json_t *record, int folder)
{
    const sb_request *request = &job->request;
    sb_volume volume = sb_job_volume(job, sb_json_text(record, "volume"));
    SB_TREE_FD workspace = sb_volume_open(&volume, &job->error);
    if (workspace < 0)
        return workspace;
    /* What memory remembers of the files must be there whenever the memory is. */
    if (!(request->flags & SB_WITH_WORKSPACE))
        return syncfs(workspace) < 0 ? sb_fail_call(&job->error, -errno, "cannot write the volume")
                                     : 0;
    SB_TREE_FD target = sb_tree_make_folders(folder, "workspace");
    if (target < 0)
        return sb_fail_call(&job->error, target, "cannot write the snapshot");
    /* Twice, as a file that changes meanwhile may be counted more than once. */
    sb_copy copy = {volume.user, volume.group, (2 * request->limits.disk_mb + 256) << 20, 0};
    int result = sb_copy_tree(&copy, workspace, target, &job->error);
    if (result == 0 && copy.bytes > 0 && (request->flags & SB_DURABLE) && syncfs(target) < 0)
        result = sb_fail_call(&job->error, -errno, "cannot write the snapshot");
    return result < 0 ? result : copy.bytes;
}

static int write_manifest(sb_job *job, const json_t *record, const char *path)
{
    SB_TREE_FD folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_t *sizes = json_object(), *manifest = job->answer.body;
    json_object_set_new(manifest, "files", sizes);
    int64_t memory_bytes = folder < 0 ? -errno : list_files(job, folder, sizes);
    if (memory_bytes < 0)
        return sb_fail_call(&job->error, (int)memory_bytes, "cannot write the snapshot");
    int64_t workspace_bytes = save_workspace(job, record, folder);
    if (workspace_bytes < 0)
        return (int)workspace_bytes;
    json_object_set(manifest, "origin", json_object_get(record, "origin"));
    json_object_set_new(manifest, "size_bytes", json_integer(memory_bytes + workspace_bytes));
    json_object_set_new(manifest, "workspace_bytes", json_integer(workspace_bytes));
    json_object_set_new(manifest, "disposable", json_boolean(job->request.flags & SB_DISPOSABLE));
    int result =
        sb_manifest_store(job->request.snapshot, manifest, job->request.flags & SB_DURABLE);
    return result < 0 ? sb_fail_call(&job->error, result, "cannot write the snapshot") : 0;
}

/* After a failure, the gateway asks for the snapshot to be removed. */
int sb_run_checkpoint(sb_job *job)
{
    if (!job->policy->host.checkpoints)
        return sb_fail(&job->error, -ENOTSUP, "%s", job->policy->host.no_checkpoints.text);
    json_t *record = NULL;
    int result = sb_sandbox_take(job, &record);
    if (result < 0)
        return result;
    sb_path sandbox = sb_path_of("sandboxes/%s", job->request.sandbox);
    sb_path folder = sb_path_of("snapshots/%s", job->request.snapshot);
    SB_TREE_FD lock =
        mkdir(folder.text, 0700) < 0 ? -errno : sb_path_lock(folder.text, O_RDONLY, 0);
    if (lock < 0)
        return sb_fail_call(&job->error, lock, "cannot make %s", folder.text);
    sb_host host = job->policy->host;
    if ((result = sb_stage_enter(&job->error)) < 0 ||
        (result = sb_builds_stage(json_object_get(record, "origin"), &host, &job->error)) < 0 ||
        (result = sb_stage_show(sandbox.text, SB_STAGE_SANDBOX, true, &job->error)) < 0 ||
        (result = sb_stage_show(folder.text, SB_STAGE_SNAPSHOT, true, &job->error)) < 0 ||
        (result = save_memory(job, &host, record)) < 0)
        return result;
    return write_manifest(job, record, folder.text);
}
