/* Whose the entries of the state folder are: a session's, nobody's, or another folder's. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/launcher/operations.h"

static const char *const parents[] = {"volumes", "snapshots"};

/* One file with two names, so that one call of the gateway keeps both. */
void sb_link_keep_marks(const char *sandbox, const char *volume)
{
    sb_path mark = sb_path_of("sandboxes/%s/keep", sandbox);
    /* A volume without the mark is never taken for a leftover. */
    if (mknod(mark.text, S_IFREG | 0600, 0) == 0)
        (void)!link(mark.text, sb_path_of("volumes/%s/keep", volume).text);
}

bool sb_is_leftover(const char *parent, const char *id)
{
    struct stat mark;
    sb_path folder = sb_path_of("%s/%s", parent, id);
    if (!strcmp(parent, "volumes"))
        return stat(sb_path_of("%s/keep", folder.text).text, &mark) == 0 && mark.st_size == 0;
    json_auto_t *manifest = NULL;
    return !strcmp(parent, "snapshots") &&
           (sb_smallfile_load(folder.text, "manifest.json", INT_MAX, &manifest) == -ENOENT ||
            json_is_true(json_object_get(manifest, "disposable")));
}

int sb_set_aside(sb_job *job)
{
    const char *ids[] = {job->request.volume, job->request.snapshot};
    for (size_t i = 0; i < sizeof parents / sizeof *parents; i++) {
        if (!*ids[i])
            continue;
        sb_path folder = sb_path_of(SB_SET_ASIDE_FOLDER "/%s", parents[i]);
        sb_path from = sb_path_of("%s/%s", parents[i], ids[i]);
        (void)mkdir(SB_SET_ASIDE_FOLDER, 0700); /* The move tells. */
        (void)mkdir(folder.text, 0700);
        if (rename(from.text, sb_path_of("%s/%s", folder.text, ids[i]).text) < 0)
            return sb_fail_call(&job->error, -errno, "cannot move %s to %s", from.text,
                                folder.text);
    }
    return 0;
}

/* One that is in both places, as after a backup was restored, stays in both. */
int sb_bring_back(sb_job *job)
{
    for (size_t i = 0; i < sizeof parents / sizeof *parents; i++) {
        sb_path folder = sb_path_of(SB_SET_ASIDE_FOLDER "/%s", parents[i]);
        SB_TREE_NAMES ids = {0};
        int result = sb_tree_list_path(folder.text, &ids);
        for (size_t k = 0; result == 0 && k < ids.count; k++)
            if (sb_id_is_valid(ids.items[k]) &&
                rename(sb_path_of("%s/%s", folder.text, ids.items[k]).text,
                       sb_path_of("%s/%s", parents[i], ids.items[k]).text) < 0 &&
                errno != ENOTEMPTY && errno != EEXIST)
                result = -errno;
        if (result < 0 && result != -ENOENT)
            return sb_fail_call(&job->error, result, "cannot bring back what is in %s",
                                folder.text);
        (void)rmdir(folder.text); /* It stays if it holds anything. */
    }
    (void)rmdir(SB_SET_ASIDE_FOLDER);
    return 0;
}

json_t *sb_folder_identity(const char *folder)
{
    struct stat status;
    return stat(folder, &status) < 0 ? json_null()
                                     : json_sprintf("%llu:%llu", (unsigned long long)status.st_dev,
                                                    (unsigned long long)status.st_ino);
}

static void disown_if_copied(const char *id)
{
    sb_path folder = sb_path_of("sandboxes/%s", id);
    json_auto_t *record = NULL;
    json_auto_t *identity = sb_folder_identity(folder.text);
    /* Only a sandbox that runs from this very folder reads this pipe. */
    SB_TREE_FD pipe =
        open(sb_path_of("%s/in", folder.text).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if ((pipe >= 0 && fstat(pipe, &status) == 0 && S_ISFIFO(status.st_mode)) ||
        (pipe < 0 && errno != ENXIO && errno != ENOENT) ||
        sb_smallfile_load(folder.text, "sandbox.json", INT_MAX, &record) < 0 ||
        json_equal(identity, json_object_get(record, "folder")))
        return;
    /* With no identity it may be a dead one of our own. A cgroup in use cannot be removed. */
    sb_cgroup cgroup = sb_cgroup_from_json(record);
    for (size_t i = 0; i < sizeof cgroup.folders / sizeof *cgroup.folders; i++)
        if (!json_object_get(record, "folder"))
            (void)rmdir(cgroup.folders[i]);
    /* Without the record, removing the rest ends no process. */
    (void)unlink(sb_path_of("%s/sandbox.json", folder.text).text);
}

void sb_disown_copied_sandboxes(void)
{
    SB_TREE_NAMES ids = {0};
    (void)sb_tree_list_path("sandboxes",
                            &ids); /* If this fails, so does all that could harm one. */
    for (size_t i = 0; i < ids.count; i++)
        if (sb_id_is_valid(ids.items[i]))
            disown_if_copied(ids.items[i]);
}
