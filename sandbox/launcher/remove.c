/* The operations that find what is stored, and remove it. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/image/layout.h"
#include "sandbox/image/store.h"
#include "sandbox/image/tree.h"
#include "sandbox/launcher/operations.h"
#include "sandbox/stage.h"

#define EXIT_LIMIT_MS 30000
#define FIELDS_FROM_STATE_TO_BIRTH 19

json_int_t sb_process_birth(pid_t pid)
{
    char line[1024];
    if (pid <= 1 || sb_smallfile_read(sb_path_of("/proc/%d", pid).text, "stat", line, sizeof line))
        return 0;
    const char *field = strrchr(line, ')');
    if (!field || field[2] == 'Z')
        return 0;
    for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_BIRTH; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : 0;
}

int sb_sandbox_take(sb_job *job, json_t **record)
{
    sb_path folder = sb_path_of("sandboxes/%s", job->request.sandbox);
    int result = sb_path_lock(folder.text, O_RDONLY, SB_STEP_LIMIT_S * 1000);
    if (result >= 0)
        result = sb_smallfile_load(folder.text, "sandbox.json", SB_SANDBOX_FORMAT, record);
    if (result == -ENOENT || result == -EBADMSG)
        return sb_fail(&job->error, -ESRCH, "the sandbox is gone");
    return result < 0 ? sb_fail_call(&job->error, result, "cannot read %s", folder.text) : 0;
}

static void ask_runtime_to_delete(const char *id, const char *folder, const json_t *record)
{
    const sb_runtime *runtime =
        sb_runtime_named(sb_json_text(json_object_get(record, "origin"), "runtime"));
    char program[PATH_MAX];
    if (!runtime || !runtime->keeps_cgroups || sb_program_find(runtime->name, program) < 0)
        return;
    sb_cgroup cgroup = sb_cgroup_from_json(record);
    (void)sb_cgroup_freeze(&cgroup, false); /* It may never have been made. */
    pid_t child = fork();
    if (child == 0) {
        sb_error error;
        _exit(sb_stage_enter(&error) || sb_stage_show(folder, SB_STAGE_SANDBOX, true, &error) ||
              sb_runtime_run(runtime, program, (const char *[]){"delete", "--force", NULL}, id,
                             &(sb_program){.limit_s = 30}, &error));
    }
    if (child > 0)
        waitpid(child, NULL, 0);
}

/* The runtime's other processes end with this one. After a reboot, the pipe has no reader. */
static void kill_main_process(const char *folder, const json_t *record)
{
    pid_t pid = (pid_t)json_integer_value(json_object_get(record, "pid"));
    json_int_t birth = json_integer_value(json_object_get(record, "birth"));
    SB_TREE_FD pipe = open(sb_path_of("%s/in", folder).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    for (int waited_ms = 0; pipe >= 0 && birth && waited_ms < EXIT_LIMIT_MS; waited_ms++) {
        if (sb_process_birth(pid) != birth)
            return;
        kill(pid, SIGKILL);
        usleep(1000);
    }
}

static int end_processes(const char *id, const char *folder)
{
    json_auto_t *record = NULL;
    /* A launch writes the record before it starts anything. */
    int result = sb_smallfile_load(folder, "sandbox.json", SB_SANDBOX_FORMAT, &record);
    if (result < 0)
        return result == -ENOENT || result == -EBADMSG ? 0 : result;
    ask_runtime_to_delete(id, folder, record);
    sb_cgroup cgroup = sb_cgroup_from_json(record);
    if (!cgroup.version)
        kill_main_process(folder, record);
    return sb_cgroup_destroy(&cgroup);
}

/* Whoever still works on it, for a gateway that no longer listens, finishes first. */
static int remove_entry(const char *parent, const char *id, sb_error *error)
{
    sb_path folder = sb_path_of("%s/%s", parent, id);
    SB_TREE_FD lock = *id ? sb_path_lock(folder.text, O_RDONLY, SB_STEP_LIMIT_S * 1000) : -ENOENT;
    if (lock == -ENOENT)
        return 0;
    int result = lock < 0 ? lock : 0;
    if (result == 0 && !strcmp(parent, "sandboxes"))
        result = end_processes(id, folder.text);
    if (result == 0)
        result = sb_state_remove(parent, id);
    return result < 0 ? sb_fail_call(error, result, "cannot remove %s", folder.text) : 0;
}

int sb_run_remove(sb_job *job)
{
    const sb_request *request = &job->request;
    if (request->flags & SB_SET_ASIDE)
        return sb_set_aside(job);
    /* There, an ordinary user may also remove what the sandbox made unreadable. */
    int result = job->policy->host.root ? 0 : sb_stage_enter(&job->error);
    if (result < 0 || (result = remove_entry("sandboxes", request->sandbox, &job->error)) < 0 ||
        (result = remove_entry("volumes", request->volume, &job->error)) < 0)
        return result;
    return remove_entry("snapshots", request->snapshot, &job->error);
}

/* Adds what each entry was made from to the set `used`. False if one of them cannot tell. */
static bool list_ids(sb_job *job, const char *parent, const char *record_name, json_t *used)
{
    SB_TREE_NAMES names = {0};
    json_t *ids = json_array();
    json_object_set_new(job->answer.body, parent, ids);
    int listed = sb_tree_list_path(parent, &names);
    if (listed < 0)
        sb_fail_call(&job->error, listed, "cannot list %s in the state folder", parent);
    bool known = listed == 0;
    for (size_t i = 0; i < names.count; i++) {
        if (!sb_id_is_valid(names.items[i]))
            continue;
        json_array_append_new(ids, json_string(names.items[i]));
        if (sb_is_leftover(parent, names.items[i]))
            json_array_append_new(json_object_get(job->answer.body, "leftovers"),
                                  json_string(names.items[i]));
        json_auto_t *record = NULL;
        sb_path folder = sb_path_of("%s/%s", parent, names.items[i]);
        int result =
            record_name ? sb_smallfile_load(folder.text, record_name, INT_MAX, &record) : 0;
        known = known && (result == 0 || result == -ENOENT);
        const json_t *origin = json_object_get(record, "origin");
        json_object_set_new(used, sb_json_text(origin, "assets"), json_true());
        json_object_set_new(used, sb_json_text(origin, "image"), json_true());
    }
    return known;
}

static void unpin_images(const sb_policy *policy, const json_t *used)
{
    char folders[SB_DATA_DIRS_MAX][PATH_MAX];
    for (size_t count = sb_data_dirs(policy->data_dir, folders); count-- > 0;) {
        SB_TREE_NAMES ids = {0};
        (void)sb_tree_list_path(sb_path_of("%s/images", folders[count]).text,
                                &ids); /* There may be none. */
        for (size_t i = 0; i < ids.count; i++) {
            sb_image image = {0};
            if (sb_image_id_is_valid(ids.items[i]) && !json_object_get(used, ids.items[i]) &&
                sb_image_open(folders[count], ids.items[i], &image) == 0)
                sb_image_unpin(&image, policy->state.path);
            sb_image_close(&image);
        }
    }
}

int sb_run_list(sb_job *job)
{
    int result = sb_bring_back(job);
    if (result < 0)
        return result;
    json_auto_t *used = json_pack("{sb}", job->policy->assets, true);
    json_object_set_new(job->answer.body, "leftovers", json_array());
    bool sandboxes = list_ids(job, "sandboxes", "sandbox.json", used);
    bool snapshots = list_ids(job, "snapshots", "manifest.json", used);
    SB_TREE_NAMES assets = {0};
    if (!list_ids(job, "volumes", NULL, used) || !sandboxes || !snapshots ||
        sb_tree_list_path("assets", &assets))
        return *job->error.text ? -EIO : 0; /* A short list would have records dropped. */
    for (size_t i = 0; i < assets.count; i++)
        if (!json_object_get(used, assets.items[i]))
            (void)sb_state_remove("assets", assets.items[i]); /* The next start tries again. */
    unpin_images(job->policy, used);
    return 0;
}

static void leave_sandbox(const sb_policy *policy, const char *id)
{
    sb_path folder = sb_path_of("sandboxes/%s", id);
    json_auto_t *record = NULL;
    (void)sb_smallfile_load(folder.text, "sandbox.json", SB_SANDBOX_FORMAT, &record);
    sb_cgroup cgroup = sb_cgroup_from_json(record);
    struct stat mark;
    sb_error error;
    /* Nobody is left to tell of a failure, and the next start looks again. Only the gateway knows
     * whether a session owns the volume, so that stays. */
    if (!policy->ephemeral && stat(sb_path_of("%s/keep", folder.text).text, &mark) == 0 &&
        mark.st_size > 0)
        (void)sb_cgroup_freeze(&cgroup, true);
    else
        (void)remove_entry("sandboxes", id, &error);
}

void sb_promote_sandboxes(const sb_policy *policy)
{
    SB_TREE_NAMES ids = {0};
    (void)sb_tree_list_path("sandboxes", &ids); /* Without this, the end is only slower. */
    for (size_t i = 0; i < ids.count; i++) {
        sb_cgroup cgroup = sb_cgroup_below(&policy->host.cgroups, ids.items[i]);
        (void)sb_cgroup_set_background(&cgroup, false); /* It may not have been made yet. */
    }
}

void sb_leave_sandboxes(const sb_policy *policy)
{
    sb_error error;
    SB_TREE_NAMES ids = {0};
    (void)sb_tree_list_path("sandboxes", &ids); /* The next start looks again. */
    for (size_t i = 0; i < ids.count; i++)
        if (sb_id_is_valid(ids.items[i]))
            leave_sandbox(policy, ids.items[i]);
    if (!policy->ephemeral)
        return;
    unpin_images(policy, NULL);
    if (policy->host.root || sb_stage_enter(&error) == 0)
        sb_state_erase(&policy->state);
}
