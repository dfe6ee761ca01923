#include "sandbox/image/build.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/image/recipes.h"
#include "sandbox/image/tree.h"
#include "sandbox/image/unpack.h"

#define BUILDER "builder"
#define LIST_MAX_BYTES (4u << 20)

bool sb_image_recipe_is_built_in(const char *name)
{
    for (const sb_recipe_file *file = sb_recipe_files; file->folder; file++)
        if (!strcmp(file->folder, name))
            return strcmp(name, BUILDER) != 0;
    return false;
}

static int write_built_in_files(int work_fd)
{
    for (const sb_recipe_file *file = sb_recipe_files; file->folder; file++) {
        SB_TREE_FD folder = sb_tree_make_folders(work_fd, file->folder);
        int result =
            folder < 0 ? folder : sb_tree_write(folder, file->name, file->text, strlen(file->text));
        if (result < 0)
            return result;
    }
    return 0;
}

/* The source may be a pipe. */
static int copy_list(sb_image_job *job, const char *path, int folder_fd, const char *name)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return sb_image_job_fail(job, -errno, "cannot read %s: %s", path, strerror(errno));
    char *text = malloc(LIST_MAX_BYTES);
    size_t size = text ? fread(text, 1, LIST_MAX_BYTES, file) : 0;
    int result = text && feof(file)
                     ? sb_tree_write(folder_fd, name, text, size)
                     : sb_image_job_fail(job, -EINVAL, "%s is not a file of under 4 MB", path);
    free(text);
    fclose(file);
    return result;
}

/* What the flags add is a second recipe. */
static int write_additions(sb_image_job *job, int work_fd, const sb_image_plan *plan)
{
    SB_TREE_FD folder = sb_tree_make_folders(work_fd, "additions");
    int result = folder < 0 ? folder : 0;
    if (result == 0 && plan->requirements)
        result = copy_list(job, plan->requirements, folder, "requirements.txt");
    if (result < 0 || !plan->packages)
        return result;
    struct stat status;
    if (strchr(plan->packages, '/') ||
        (stat(plan->packages, &status) == 0 && S_ISREG(status.st_mode)))
        return copy_list(job, plan->packages, folder, "packages.txt");
    return sb_tree_write(folder, "packages.txt", plan->packages, strlen(plan->packages));
}

static int find_recipe(sb_image_job *job, const sb_draft *draft, const char *recipe,
                       char out[PATH_MAX])
{
    if (sb_image_recipe_is_built_in(recipe)) {
        snprintf(out, PATH_MAX, "%s/%s", draft->work_path, recipe);
        return 0;
    }
    SB_TREE_FD folder = realpath(recipe, out) ? open(out, O_DIRECTORY | O_CLOEXEC) : -1;
    const char *parts[] = {"packages.txt", "requirements.txt", "setup.sh"};
    for (size_t i = 0; folder >= 0 && i < sizeof parts / sizeof *parts; i++)
        if (faccessat(folder, parts[i], F_OK, 0) == 0)
            return 0;
    return sb_image_job_fail(job, -ENOENT,
                             "%s is neither a built-in recipe nor a folder with packages.txt, "
                             "requirements.txt or setup.sh; see `cellgate image --help`",
                             recipe);
}

static int spawn_with_output(char *const argv[], int output_fd, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return -error;
    error = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!error)
        error = posix_spawnp(pid, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return -error;
}

static int run_builder(sb_image_job *job, int root_fd, char *const argv[])
{
    int ends[2];
    pid_t pid = -1;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    SB_TREE_FD output = ends[0];
    int result = spawn_with_output(argv, ends[1], &pid);
    close(ends[1]);
    if (result < 0)
        return sb_image_job_fail(job, result, "cannot run bash: %s", strerror(-result));
    result = sb_unpack_files(&(sb_unpacker){.job = job, .root_fd = root_fd}, output);
    /* Even after a failure the builder is left to finish, so that it removes its own files. */
    char rest[4096];
    while (read(output, rest, sizeof rest) > 0)
        continue;
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || status != 0)
        return sb_image_job_fail(job, -ECHILD, "the build failed; the cause is printed above%s",
                                 geteuid() ? " (without root, a build also needs the uidmap "
                                             "package and a range in /etc/subuid)"
                                           : "");
    return result;
}

int sb_image_build(sb_image_job *job, const sb_draft *draft, const sb_image_plan *plan)
{
    char shell[] = "bash", script[PATH_MAX], recipe[PATH_MAX], additions[PATH_MAX];
    int result = find_recipe(job, draft, plan->recipe, recipe);
    if (result == 0)
        result = write_built_in_files(draft->work_fd);
    if (result == 0)
        result = write_additions(job, draft->work_fd, plan);
    if (result < 0)
        return result;
    snprintf(script, sizeof script, "%s/" BUILDER "/build.sh", draft->work_path);
    snprintf(additions, sizeof additions, "%s/additions", draft->work_path);
    sb_image_job_report(job, "Building from the recipe %s", plan->recipe);
    return run_builder(job, draft->root_fd, (char *[]){shell, script, recipe, additions, NULL});
}
