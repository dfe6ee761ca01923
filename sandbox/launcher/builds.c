#include "sandbox/launcher/builds.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"
#include "sandbox/stage.h"

#define BUILD_FORMAT 1
#define SIDECARS "gvisor-bin"
#define DRAFT "runtimes/new"

static const struct {
    const char *parent, *record;
} dependents[] = {
    {"sandboxes", "sandbox.json"},
    {"snapshots", "manifest.json"},
    {"set-aside/snapshots", "manifest.json"},
};

/* An installed build's files. */
typedef struct {
    json_t *paths;     /* By their names in the copy. */
    json_t *sizes;     /* Likewise. */
    sb_checksum stamp; /* It changes when any of them is written or replaced. */
} installation;

static void add_file(installation *self, const char *name, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    json_object_set_new_nocheck(self->paths, name, json_string_nocheck(path));
    json_object_set_new_nocheck(self->sizes, name, json_integer(status.st_size));
    sb_path facts = sb_path_of("%s %s %ju %jd %jd.%ld", self->stamp.text, name,
                               (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                               (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    self->stamp = sb_checksum_bytes(facts.text, strlen(facts.text));
}

static void add_files(installation *self, const sb_runsc *runsc)
{
    int folder_size = (int)(strrchr(runsc->program, '/') - runsc->program);
    sb_path sidecars = sb_path_of("%.*s/" SIDECARS, folder_size, runsc->program);
    SB_TREE_NAMES names = {0};
    (void)sb_tree_list_path(sidecars.text, &names); /* Older releases have none. */
    self->stamp = sb_checksum_bytes(runsc->version, strlen(runsc->version));
    add_file(self, "runsc", runsc->program);
    for (size_t i = 0; i < names.count; i++)
        add_file(self, sb_path_of(SIDECARS "/%s", names.items[i]).text,
                 sb_path_of("%s/%s", sidecars.text, names.items[i]).text);
}

static bool is_copy_of(const char *id, const installation *source)
{
    sb_path folder = sb_path_of("runtimes/%s", id);
    json_auto_t *record = NULL;
    if (sb_smallfile_load(folder.text, "build.json", BUILD_FORMAT, &record) < 0 ||
        strcmp(sb_json_text(record, "source"), source->stamp.text) != 0)
        return false;
    const char *name;
    json_t *size;
    json_object_foreach (source->sizes, name, size) {
        struct stat status;
        if (stat(sb_path_of("%s/%s", folder.text, name).text, &status) < 0 ||
            status.st_size != json_integer_value(size))
            return false;
    }
    return true;
}

/* The runtime's processes have ids of their own, so anyone may run the copy. */
static int copy_program(const char *path, int draft, const char *name, bool durable)
{
    SB_TREE_FD from = open(path, O_RDONLY | O_CLOEXEC);
    SB_TREE_FD to =
        from < 0 ? -1 : openat(draft, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700);
    ssize_t moved = to < 0 ? -1 : 1;
    while (moved > 0)
        moved = sendfile(to, from, NULL, INT_MAX);
    return moved < 0 || fchmod(to, 0755) < 0 || (durable && fsync(to) < 0) ? -errno : 0;
}

static int copy_programs(const installation *source, bool durable)
{
    SB_TREE_FD state = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    SB_TREE_FD draft = state < 0 ? -errno : sb_tree_make_folders(state, DRAFT);
    SB_TREE_FD sidecars = draft < 0 ? draft : sb_tree_make_folders(draft, SIDECARS);
    int result = sidecars < 0 ? sidecars : json_object_get(source->paths, "runsc") ? 0 : -ENOENT;
    for (void *file = json_object_iter(source->paths); result == 0 && file;
         file = json_object_iter_next(source->paths, file))
        result = copy_program(json_string_value(json_object_iter_value(file)), draft,
                              json_object_iter_key(file), durable);
    return result == 0 && durable && fsync(sidecars) < 0 ? -errno : result;
}

/* The id is taken from the copy, which cannot change meanwhile. It covers the version, because the
 * program may be a script that runs another. */
static int make_copy(const sb_runsc *runsc, const installation *source, bool durable,
                     sb_checksum *id)
{
    sb_checksum content;
    int result = sb_state_remove("runtimes", "new");
    if (result < 0 || (result = copy_programs(source, durable)) < 0 ||
        (result = sb_checksum_entry(AT_FDCWD, DRAFT, &content)) < 0)
        return result;
    sb_path both = sb_path_of("%s %s", content.text, runsc->version);
    *id = sb_checksum_bytes(both.text, strlen(both.text));
    json_auto_t *record =
        json_pack("{si ss sI ss}", "format", BUILD_FORMAT, "version", runsc->version, "release",
                  (json_int_t)runsc->release, "source", source->stamp.text);
    if ((result = sb_smallfile_store(DRAFT, "build.json", record, durable)) < 0 ||
        (result = sb_state_remove("runtimes", id->text)) < 0)
        return result;
    if (rename(DRAFT, sb_path_of("runtimes/%s", id->text).text) < 0)
        return -errno;
    return durable ? sb_path_sync("runtimes") : 0;
}

/* Reads no program that is kept already. */
static int keep(const sb_runsc *runsc, bool durable, sb_checksum *id)
{
    json_auto_t *paths = json_object(), *sizes = json_object();
    installation source = {.paths = paths, .sizes = sizes};
    add_files(&source, runsc);
    SB_TREE_NAMES ids = {0};
    int result = sb_tree_list_path("runtimes", &ids);
    for (size_t i = 0; i < ids.count; i++) {
        if (strlen(ids.items[i]) == sizeof id->text - 1 && is_copy_of(ids.items[i], &source)) {
            memcpy(id->text, ids.items[i], sizeof id->text);
            return 0;
        }
    }
    if (result == 0 && (result = make_copy(runsc, &source, durable, id)) < 0)
        (void)sb_state_remove("runtimes", "new"); /* The next start tries again. */
    return result;
}

/* The installed builds. They are listed, and each is kept, only when something needs that. */
typedef struct {
    const char *data_dir;
    bool listed;
    size_t count;
    sb_runsc builds[SB_RUNSC_MAX_INSTALLED];
    sb_checksum ids[SB_RUNSC_MAX_INSTALLED];
} candidates;

/* Keeps the installed build that has this version and, unless that is "", this id. */
static const char *keep_matching(candidates *self, const char *version, const char *id)
{
    if (!self->listed)
        self->count = sb_runsc_list(self->data_dir, self->builds);
    self->listed = true;
    for (size_t i = 0; i < self->count; i++) {
        sb_checksum *found = &self->ids[i], kept;
        if (strcmp(self->builds[i].version, version) != 0)
            continue;
        if (!*found->text && keep(&self->builds[i], true, &kept) == 0)
            *found = kept;
        if (*found->text && (!*id || !strcmp(id, found->text)))
            return found->text;
    }
    return NULL;
}

/* Keeps the build that a record needs, and names it there if the record has only a version. After a
 * failure, using the sandbox or snapshot gives the error, and the next start tries again. */
static void adopt(candidates *installed, const char *folder, const char *name)
{
    json_auto_t *record = NULL;
    (void)sb_smallfile_load(folder, name, 1, &record); /* Then it names no runtime. */
    json_t *origin = json_object_get(record, "origin");
    const char *id = sb_json_text(origin, "runtime_build");
    if (strcmp(sb_json_text(origin, "runtime"), "runsc") != 0 ||
        (*id && access(sb_path_of("runtimes/%s/runsc", id).text, F_OK) == 0))
        return;
    const char *found = keep_matching(installed, sb_json_text(origin, "runtime_version"), id);
    /* A manifest that has a checksum and names no build is damaged, and is left as it is. */
    if (found && !*id && !json_object_get(record, "checksum") &&
        json_object_set_new(origin, "runtime_build", json_string(found)) == 0)
        (void)sb_smallfile_store(folder, name, record, true);
}

int sb_builds_install(sb_policy *policy, const char *data_dir, bool durable, sb_error *error)
{
    const sb_host *host = &policy->host;
    if (!host->runtime->isolates)
        return 0;
    sb_runsc runsc = {.release = host->release};
    memcpy(runsc.program, host->program, sizeof runsc.program);
    memcpy(runsc.version, host->version, sizeof runsc.version);
    int result = keep(&runsc, durable, &policy->build);
    if (result < 0)
        return sb_fail_call(error, result, "cannot copy %s to runtimes/ in the state folder",
                            host->program);
    candidates installed = {.data_dir = data_dir};
    for (size_t kind = 0; kind < sizeof dependents / sizeof *dependents; kind++) {
        SB_TREE_NAMES ids = {0};
        (void)sb_tree_list_path(dependents[kind].parent, &ids); /* The next start tries again. */
        for (size_t i = 0; i < ids.count; i++)
            adopt(&installed, sb_path_of("%s/%s", dependents[kind].parent, ids.items[i]).text,
                  dependents[kind].record);
    }
    sb_builds_sweep(policy);
    return 0;
}

int sb_builds_stage(const json_t *origin, sb_host *host, sb_error *error)
{
    const char *id = sb_json_text(origin, "runtime_build");
    const char *name = sb_json_text(origin, "runtime");
    const char *version = sb_json_text(origin, "runtime_version");
    if (strcmp(name, host->runtime->name) != 0)
        return sb_fail(error, -ENOTSUP,
                       "this state was made by %s %s, and this gateway uses %s: start it with "
                       "that runtime, or restart the session",
                       name, version, host->runtime->name);
    if (!host->runtime->isolates)
        return 0;
    sb_path folder = sb_path_of("runtimes/%s", id);
    json_auto_t *record = NULL;
    int lock = open(folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = lock < 0 || flock(lock, LOCK_SH) < 0
                     ? -errno
                     : sb_smallfile_load(folder.text, "build.json", BUILD_FORMAT, &record);
    if (result == -ENOENT || result == -EBADMSG)
        return sb_fail(error, -ENOTSUP,
                       "this state was made by runsc %s, and the gateway does not have that build: "
                       "put it in a folder on PATH and start the gateway again, or restart the "
                       "session",
                       version);
    if (result < 0)
        return sb_fail_call(error, result, "cannot read %s", folder.text);
    snprintf(host->program, sizeof host->program, SB_STAGE_RUNTIME "/runsc");
    host->release = (long)json_integer_value(json_object_get(record, "release"));
    return sb_stage_show(folder.text, SB_STAGE_RUNTIME, false, error);
}

/* A record that cannot be read may need any build. */
static bool is_needed(const char *id)
{
    for (size_t kind = 0; kind < sizeof dependents / sizeof *dependents; kind++) {
        SB_TREE_NAMES ids = {0};
        int listed = sb_tree_list_path(dependents[kind].parent, &ids);
        if (listed < 0 && listed != -ENOENT)
            return true;
        for (size_t i = 0; i < ids.count; i++) {
            json_auto_t *record = NULL;
            sb_path folder = sb_path_of("%s/%s", dependents[kind].parent, ids.items[i]);
            int result = sb_smallfile_load(folder.text, dependents[kind].record, INT_MAX, &record);
            const json_t *origin = json_object_get(record, "origin");
            if (result < 0 ? result != -ENOENT && result != -ENOTDIR
                           : !strcmp(sb_json_text(origin, "runtime_build"), id))
                return true;
        }
    }
    return false;
}

void sb_builds_sweep(const sb_policy *policy)
{
    SB_TREE_NAMES ids = {0};
    (void)sb_tree_list_path("runtimes", &ids); /* The next removal tries again, here and below. */
    for (size_t i = 0; i < ids.count; i++) {
        if (!strcmp(ids.items[i], policy->build.text) || is_needed(ids.items[i]))
            continue;
        /* Only while it is locked can no worker be writing a record that names it. */
        SB_TREE_FD lock = sb_path_lock(sb_path_of("runtimes/%s", ids.items[i]).text, O_RDONLY, 0);
        if (lock >= 0 && !is_needed(ids.items[i]))
            (void)sb_state_remove("runtimes", ids.items[i]);
    }
}
