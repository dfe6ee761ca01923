/* The operations that give the gateway an image, a volume or a sandbox. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/bundle.h"
#include "sandbox/copy.h"
#include "sandbox/image/layout.h"
#include "sandbox/image/store.h"
#include "sandbox/image/tree.h"
#include "sandbox/launcher/builds.h"
#include "sandbox/launcher/manifest.h"
#include "sandbox/launcher/operations.h"
#include "sandbox/meminfo.h"
#include "sandbox/stage.h"
#include "sandbox/volume.h"

#define PIPE_BYTES (256 << 10)

/* What a sandbox is made from. */
typedef struct {
    json_t *manifest; /* Of the snapshot, if it is restored. */
    json_t *origin;
    sb_image image;
    sb_host host; /* On the stage, it has the origin's build of the runtime. */
} launch_plan;

static const sb_template *find_template(const sb_job *job)
{
    for (size_t i = 0; i < job->policy->template_count; i++)
        if (!strcmp(job->policy->templates[i].name, job->request.template_name))
            return &job->policy->templates[i];
    return NULL;
}

static int open_image(sb_job *job, const char *name, sb_image *image)
{
    int result = sb_image_open(job->policy->data_dir, name, image);
    if (result == -ENOENT)
        return sb_fail(&job->error, result,
                       "there is no image \"%s\": make it with `cellgate image build %s` or "
                       "`cellgate image import`",
                       name, name);
    if (result == 0)
        result = sb_image_pin(image, job->policy->state.path);
    return result < 0 ? sb_fail_call(&job->error, result, "cannot use the image %s", name) : 0;
}

/* An origin is all that a sandbox and its restored copies must have in common. */
static int make_origin(sb_job *job, sb_image *image, json_t **origin)
{
    const sb_policy *policy = job->policy;
    const sb_template *template = find_template(job);
    if (!template)
        return sb_fail(&job->error, -ENOENT, "the template %s is no longer configured",
                       job->request.template_name);
    int result = open_image(job, template->image, image);
    if (result < 0)
        return result;
    json_t *names = json_array();
    for (void *mount = json_object_iter((json_t *)template->mounts); mount;
         mount = json_object_iter_next((json_t *)template->mounts, mount))
        json_array_append_new(names, json_string(json_object_iter_key(mount)));
    *origin = json_pack("{ss ss ss ss ss so sI sb}", "runtime", policy->host.runtime->name,
                        "runtime_version", policy->host.version, "runtime_build",
                        policy->build.text, "image", image->id, "assets", policy->assets, "mounts",
                        names, "tmp_mb", (json_int_t) template->memory_mb / 2, "cgroup_files",
                        policy->host.runtime->isolates);
    return *origin ? 0 : sb_fail(&job->error, -ENOMEM, "the launcher is out of memory");
}

int sb_run_describe(sb_job *job)
{
    sb_image image = {0};
    json_t *origin = NULL;
    int result = make_origin(job, &image, &origin);
    if (result < 0)
        return result;
    json_object_set_new(job->answer.body, "origin", origin);
    json_object_set_new(job->answer.body, "manifest", image.manifest);
    job->answer.fds[SB_FD_ROOT] = open(image.rootfs, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return 0;
}

sb_volume sb_job_volume(const sb_job *job, const char *id)
{
    bool cramped = (job->request.flags & (SB_CRAMPED | SB_NEW_VOLUME)) == SB_CRAMPED;
    return (sb_volume){id, job->request.limits.disk_mb, sb_staged_user(job), sb_staged_group(job),
                       cramped};
}

static int open_volume(sb_job *job, const char *id)
{
    sb_volume volume = sb_job_volume(job, id);
    int fd = sb_volume_open(&volume, &job->error);
    job->answer.fds[SB_FD_WORKSPACE] = fd < 0 ? -1 : fd;
    return fd < 0 ? fd : 0;
}

int sb_run_open_volume(sb_job *job)
{
    int result = sb_stage_enter(&job->error);
    return result < 0 ? result : open_volume(job, job->request.volume);
}

/* The volume has been made. */
static int fill_volume(sb_job *job, const json_t *manifest)
{
    const sb_request *request = &job->request;
    if (!(request->flags & SB_NEW_VOLUME) || !*request->snapshot)
        return 0;
    int result =
        sb_manifest_check_workspace(job->verified, request->snapshot, manifest, &job->error);
    if (result < 0)
        return result;
    SB_TREE_FD saved = open(sb_path_of("snapshots/%s/workspace", request->snapshot).text,
                            O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (saved < 0)
        return sb_fail_call(&job->error, -errno, "cannot open the snapshot's workspace");
    sb_copy copy = {sb_staged_user(job), sb_staged_group(job), INT64_MAX, 0};
    int workspace = job->answer.fds[SB_FD_WORKSPACE];
    int copied = sb_copy_tree(&copy, saved, workspace, &job->error);
    /* After a rollback, this is the only copy of files whose uploads were acknowledged. */
    if (copied == 0 && copy.bytes > 0 && syncfs(workspace) < 0)
        return sb_fail_call(&job->error, -errno, "cannot write the volume");
    return copied;
}

/* A snapshot gets the folders that the operator shows today, and an empty one for any other. */
static int stage_data(sb_job *job, const json_t *names)
{
    const sb_template *template = find_template(job);
    int result = mkdir(SB_STAGE_DATA, 0755) < 0 ? sb_fail_call(&job->error, -errno, "mkdir") : 0;
    for (size_t i = 0; result == 0 && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const char *source = template && name ? sb_json_text(template->mounts, name) : "";
        sb_path target = sb_path_of(SB_STAGE_DATA "/%s", name ? name : "");
        if (*source)
            result = sb_stage_show(source, target.text, false, &job->error);
        else
            (void)mkdir(target.text, 0755); /* Without it, the folder is just missing. */
    }
    return result;
}

static int stage_bundle(sb_job *job, const launch_plan *plan)
{
    const sb_policy *policy = job->policy;
    json_auto_t *bundle = sb_bundle_make(&(sb_bundle_plan){
        .map_ids = policy->host.root,
        .user = policy->user,
        .group = policy->group,
        .host_kernel = !policy->host.runtime->isolates,
        .cgroup_files = json_is_true(json_object_get(plan->origin, "cgroup_files")),
        /* gVisor needs it since 20250512. A build that always validates a restored bundle must
         * get the one that its snapshots were made with, which lacks it. */
        .needs_setfcap =
            !policy->host.runtime->isolates || plan->host.release >= SB_RUNSC_VALIDATION_FLAG,
        .tmp_mb = json_integer_value(json_object_get(plan->origin, "tmp_mb")),
    });
    int result = mkdir(SB_STAGE_BUNDLE, 0755) < 0
                     ? -errno
                     : sb_smallfile_store(SB_STAGE_BUNDLE, "config.json", bundle, false);
    return result < 0 ? sb_fail_call(&job->error, result, "cannot write the bundle") : 0;
}

static int set_stage(sb_job *job, launch_plan *plan, const char *folder)
{
    const json_t *origin = plan->origin;
    const sb_request *request = &job->request;
    sb_error *error = &job->error;
    sb_path assets = sb_path_of("assets/%s", sb_json_text(origin, "assets"));
    sb_path snapshot = sb_path_of("snapshots/%s", request->snapshot);
    const char *hidden = job->policy->host.runtime->hidden;
    int result = sb_stage_enter(error);
    if (result < 0 || (hidden && (result = sb_stage_hide(hidden, error)) < 0) ||
        (result = sb_builds_stage(origin, &plan->host, error)) < 0 ||
        (result = open_volume(job, request->volume)) < 0 ||
        (result = fill_volume(job, plan->manifest)) < 0 ||
        (result = sb_stage_show(folder, SB_STAGE_SANDBOX, true, error)) < 0 ||
        (result = sb_stage_show(plan->image.rootfs, SB_STAGE_ROOT, false, error)) < 0 ||
        (result = sb_stage_show(assets.text, SB_STAGE_ASSETS, false, error)) < 0 ||
        (result = stage_data(job, json_object_get(origin, "mounts"))) < 0 ||
        (result = stage_bundle(job, plan)) < 0)
        return result;
    if (job->policy->host.runtime->isolates && job->policy->host.cgroups.version &&
        (result = sb_meminfo_limit(request->limits.memory_mb, error)) < 0)
        return result;
    return *request->snapshot ? sb_stage_show(snapshot.text, SB_STAGE_SNAPSHOT, false, error) : 0;
}

/* The sandbox holds both ends of each pipe, so that the gateway can come and go. */
static int make_pipe(const char *folder, const char *name)
{
    sb_path path = sb_path_of("%s/%s", folder, name);
    int fd = mkfifo(path.text, 0600) < 0 ? -1 : open(path.text, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    (void)fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES); /* A smaller one is only slower. */
    return fd;
}

static int open_stream(sb_job *job, const char *folder)
{
    static const struct {
        const char *name;
        int flags;
    } files[] = {[SB_FD_INPUT] = {"in", O_WRONLY},
                 [SB_FD_OUTPUT] = {"out", O_RDONLY},
                 [SB_FD_KEEP] = {"keep", O_WRONLY | O_CREAT}};
    for (size_t role = 0; role < sizeof files / sizeof *files; role++) {
        sb_path path = sb_path_of("%s/%s", folder, files[role].name);
        job->answer.fds[role] = open(path.text, files[role].flags | O_NONBLOCK | O_CLOEXEC, 0600);
        if (job->answer.fds[role] >= 0)
            continue;
        /* A pipe without a reader. */
        return errno == ENXIO ? sb_fail(&job->error, -ESRCH, "the sandbox has ended")
                              : sb_fail_call(&job->error, -errno, "cannot open %s", path.text);
    }
    return 0;
}

static int run_runtime(sb_job *job, const sb_host *host, const sb_cgroup *cgroup,
                       const char *folder)
{
    SB_TREE_FD input = make_pipe(folder, "in");
    SB_TREE_FD output = make_pipe(folder, "out");
    if (input < 0 || output < 0)
        return sb_fail_call(&job->error, input < 0 ? input : output, "cannot make a pipe");
    bool restoring = *job->request.snapshot;
    /* The bundle is ours, and differs from the saved one when the gateway has another user. */
    bool validates = restoring && host->release >= SB_RUNSC_VALIDATION_FLAG;
    const char *command[] = {"--restore-spec-validation=ignore",
                             restoring ? "restore" : "run",
                             "--detach",
                             "--bundle=" SB_STAGE_BUNDLE,
                             "--pid-file=" SB_STAGE_SANDBOX "/pid",
                             restoring ? "--image-path=" SB_STAGE_SNAPSHOT : NULL,
                             NULL};
    sb_program run = {
        .stdio = (int[]){input, output}, .cgroup = cgroup, .limit_s = SB_STEP_LIMIT_S};
    return sb_runtime_run(host->runtime, host->program, validates ? command : command + 1,
                          job->request.sandbox, &run, &job->error);
}

static int store_record(sb_job *job, const char *folder)
{
    int result = sb_smallfile_store(folder, "sandbox.json", job->answer.body, false);
    return result < 0 ? sb_fail_call(&job->error, result, "cannot write in %s", folder) : 0;
}

/* The record names the cgroup before that exists, so that no crash can orphan it. */
static int start(sb_job *job, const launch_plan *plan, const char *folder)
{
    const sb_request *request = &job->request;
    json_t *record = job->answer.body;
    sb_cgroup cgroup = sb_cgroup_below(&job->policy->host.cgroups, request->sandbox);
    json_object_set_new(record, "format", json_integer(SB_SANDBOX_FORMAT));
    json_object_set_new(record, "volume", json_string(request->volume));
    json_object_set_new(record, "folder", sb_folder_identity(folder));
    json_object_set(record, "origin", plan->origin);
    sb_cgroup_to_json(&cgroup, record);
    sb_limits roomy = sb_limits_with_headroom(&request->limits);
    int result = store_record(job, folder);
    if (result < 0)
        return result;
    if ((result = sb_cgroup_create(&cgroup, sb_staged_user(job))) < 0 ||
        (result = sb_cgroup_limit(&cgroup, &roomy)) < 0 ||
        (result = sb_cgroup_set_background(&cgroup, request->flags & SB_BACKGROUND)) < 0)
        return sb_fail_call(&job->error, result, "cannot make the cgroup %s", cgroup.folders[0]);
    if ((result = run_runtime(job, &plan->host, &cgroup, folder)) < 0)
        return sb_cgroup_oom_kills(&cgroup) ? -EBUSY : result;
    char text[32];
    (void)sb_smallfile_read(folder, "pid", text, sizeof text); /* Zero then stands for unknown. */
    pid_t pid = (pid_t)strtol(text, NULL, 10);
    json_object_set_new(record, "pid", json_integer(pid));
    json_object_set_new(record, "birth", json_integer(sb_process_birth(pid)));
    /* On cgroup v2, the runtime's own cgroup lies beside ours, outside its limits. The init starts
     * nothing until the gateway has greeted it. */
    if (job->policy->host.runtime->keeps_cgroups && (result = sb_cgroup_take(&cgroup, pid)) < 0)
        return sb_fail_call(&job->error, result, "cannot move the sandbox into its cgroup");
    if ((result = sb_cgroup_limit(&cgroup, &request->limits)) < 0)
        return sb_fail_call(&job->error, result, "cannot set the sandbox's limits");
    result = store_record(job, folder);
    return result < 0 ? result : open_stream(job, folder);
}

static int find_origin(sb_job *job, launch_plan *plan)
{
    const char *snapshot = job->request.snapshot;
    if (!*snapshot)
        return make_origin(job, &plan->image, &plan->origin);
    /* Before anything runs: damaged memory could write wrong data to the workspace. */
    int result = sb_manifest_load(snapshot, &plan->manifest, &job->error);
    if (result < 0 || (result = sb_manifest_check_memory(job->verified, snapshot, plan->manifest,
                                                         &job->error)) < 0)
        return result;
    plan->origin = json_object_get(plan->manifest, "origin");
    return open_image(job, sb_json_text(plan->origin, "image"), &plan->image);
}

/* After a failure, the gateway asks for what was made to be removed. */
int sb_run_launch(sb_job *job)
{
    const sb_request *request = &job->request;
    launch_plan plan = {.host = job->policy->host};
    int result = find_origin(job, &plan);
    if (result < 0)
        return result;
    sb_path folder = sb_path_of("sandboxes/%s", request->sandbox);
    SB_TREE_FD lock =
        mkdir(folder.text, 0700) < 0 ? -errno : sb_path_lock(folder.text, O_RDONLY, 0);
    if (lock < 0)
        return sb_fail_call(&job->error, lock, "cannot make %s", folder.text);
    sb_volume volume = sb_job_volume(job, request->volume);
    if (request->flags & SB_NEW_VOLUME) {
        result = sb_volume_create(&job->policy->host, &volume, &job->error);
        sb_link_keep_marks(request->sandbox, request->volume);
    }
    if (result == 0)
        result = set_stage(job, &plan, folder.text);
    return result < 0 ? result : start(job, &plan, folder.text);
}

int sb_run_attach(sb_job *job)
{
    json_t *record = NULL;
    int result = sb_sandbox_take(job, &record);
    if (result < 0 ||
        (result = open_stream(job, sb_path_of("sandboxes/%s", job->request.sandbox).text)) < 0)
        return result;
    json_object_update(job->answer.body, record);
    /* A checkpoint that was cut off leaves its headroom, and the gateway's user may be new. */
    sb_cgroup cgroup = sb_cgroup_from_json(record);
    if ((result = sb_cgroup_create(&cgroup, job->policy->user)) < 0 ||
        (result = sb_cgroup_limit(&cgroup, &job->request.limits)) < 0)
        return sb_fail_call(&job->error, result, "cannot set the sandbox's limits");
    result = sb_stage_enter(&job->error);
    return result < 0 ? result : open_volume(job, sb_json_text(record, "volume"));
}
