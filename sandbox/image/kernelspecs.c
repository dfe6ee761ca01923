#include "sandbox/image/kernelspecs.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "sandbox/image/layout.h"
#include "sandbox/image/tree.h"

#define SPEC_MAX_BYTES (64u << 10)
#define MAX_KERNELS 64
#define MAX_SEARCH_FOLDERS 64

typedef struct {
    const sb_image_job *job;
    int root_fd;
    json_t *kernels;
} search;

static bool has_command(const json_t *spec)
{
    const json_t *argv = json_object_get(spec, "argv"), *argument;
    size_t i;
    json_array_foreach (argv, i, argument)
        if (!json_is_string(argument))
            return false;
    return json_array_size(argv) > 0;
}

static void add_kernel(const search *self, const char *folder, char *name)
{
    char resources[PATH_MAX], path[PATH_MAX];
    snprintf(resources, sizeof resources, "%s/%s", folder, name);
    snprintf(path, sizeof path, "%s/kernel.json", resources);
    /* Jupyter's kernel names ignore case. */
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!sb_image_name_is_valid(name) || json_object_get(self->kernels, name))
        return;
    json_auto_t *spec = NULL;
    int result = sb_tree_read_json(self->root_fd, path, SPEC_MAX_BYTES, &spec);
    if (result == -ENOENT || result == -ENOTDIR)
        return;
    if (!has_command(spec) || json_object_set_new(spec, "resource_dir", json_string(resources)) ||
        json_object_set(self->kernels, name, spec))
        sb_image_job_report(self->job, "Leaving out %s: it is not a valid kernelspec", path);
}

static void search_folder(const search *self, const char *path)
{
    SB_TREE_FD folder = sb_tree_open_folder(self->root_fd, path);
    SB_TREE_NAMES names = {0};
    if (folder < 0 || sb_tree_list(folder, &names) < 0)
        return;
    for (size_t i = 0; i < names.count && json_object_size(self->kernels) < MAX_KERNELS; i++)
        add_kernel(self, path, names.items[i]);
}

/* Searches each absolute path of a colon-separated list that ends in `ending`, with that replaced.
 */
static void search_list(const search *self, const char *list, const char *ending,
                        const char *replacement)
{
    for (int count = 0; list && *list && count < MAX_SEARCH_FOLDERS; count++) {
        size_t whole = strcspn(list, ":"), size = whole, cut = strlen(ending);
        while (size > 0 && list[size - 1] == '/')
            size--;
        char path[PATH_MAX];
        if (*list == '/' && size >= cut && !strncmp(list + size - cut, ending, cut)) {
            snprintf(path, sizeof path, "%.*s%s", (int)(size - cut), list, replacement);
            search_folder(self, path);
        }
        list += whole + strspn(list + whole, ":");
    }
}

json_t *sb_kernelspecs_find(const sb_image_job *job, int root_fd, const json_t *env)
{
    search self = {.job = job, .root_fd = root_fd, .kernels = json_object()};
    if (!self.kernels)
        return NULL;
    search_list(&self, json_string_value(json_object_get(env, "JUPYTER_PATH")), "", "/kernels");
    search_list(&self, json_string_value(json_object_get(env, "PATH")), "/bin",
                "/share/jupyter/kernels");
    search_list(&self, "/usr/local:/usr:/opt/conda:/root/.local", "", "/share/jupyter/kernels");
    return self.kernels;
}
