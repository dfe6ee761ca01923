#include "sandbox/image/normalise.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/image/tree.h"

#define ACCOUNTS_MAX_BYTES (4u << 20)
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

typedef struct rule {
    const char *folder, *name;
    int (*apply)(int root_fd, const struct rule *rule);
    const char *text;
} rule;

static int remove_entry(int root_fd, const rule *self)
{
    SB_TREE_FD folder = sb_tree_open_folder(root_fd, self->folder);
    if (folder < 0)
        return folder == -ENOENT || folder == -ENOTDIR ? 0 : folder;
    return sb_tree_remove(folder, self->name);
}

static int make_mount_point(int root_fd, const rule *self)
{
    int result = sb_tree_remove(root_fd, self->name);
    SB_TREE_FD folder = result < 0 ? result : sb_tree_make_folders(root_fd, self->name);
    return folder < 0 ? folder : 0;
}

static int keep_or_make_folder(int root_fd, const rule *self)
{
    SB_TREE_FD folder = sb_tree_open_folder_without_links(root_fd, self->name);
    return folder < 0 ? make_mount_point(root_fd, self) : 0;
}

static int make_link(int root_fd, const rule *self)
{
    SB_TREE_FD folder = sb_tree_make_folders(root_fd, self->folder);
    int result = folder < 0 ? folder : sb_tree_remove(folder, self->name);
    if (result < 0)
        return result;
    return symlinkat(self->text, folder, self->name) < 0 ? -errno : 0;
}

static int write_file(int root_fd, const rule *self)
{
    SB_TREE_FD folder = sb_tree_make_folders(root_fd, self->folder);
    return folder < 0 ? folder : sb_tree_write(folder, self->name, self->text, strlen(self->text));
}

/* Both passwd and group have the id in their third field. */
static bool has_sandbox_id(const char *table)
{
    unsigned field = 0;
    for (; *table; table++) {
        if (*table == '\n')
            field = 0;
        else if (*table == ':' && ++field == 2 && !strncmp(table, ":1000:", 6))
            return true;
    }
    return false;
}

static int add_account(int root_fd, const rule *self)
{
    char path[32], *old = NULL, *joined = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "%s/%s", self->folder, self->name);
    int result = sb_tree_read(root_fd, path, ACCOUNTS_MAX_BYTES, &old, &size);
    if (result == -ENOENT)
        return write_file(root_fd, self);
    if (result == 0 && !has_sandbox_id(old)) {
        const char *separator = size > 0 && old[size - 1] != '\n' ? "\n" : "";
        if (asprintf(&joined, "%s%s%s", old, separator, self->text) < 0) {
            result = -ENOMEM;
        } else {
            result = write_file(root_fd, &(rule){self->folder, self->name, NULL, joined});
            free(joined);
        }
    }
    free(old);
    return result;
}

static const rule rules[] = {
    {"", "workspace", make_mount_point, NULL},
    {"", ".cellgate", make_mount_point, NULL},
    {"", "tmp", make_mount_point, NULL},
    {"", "dev", make_mount_point, NULL},
    {"", "proc", make_mount_point, NULL},
    {"", "sys", make_mount_point, NULL},
    {"", "data", keep_or_make_folder, NULL},
    {"/home", "user", make_link, "/workspace"},
    {"/etc", "passwd", add_account, "user:x:1000:1000::/home/user:/bin/bash\n"},
    {"/etc", "group", add_account, "user:x:1000:\n"},
    {"/etc", "hosts", write_file, "127.0.0.1 localhost\n127.0.0.1 sandbox\n::1 ip6-localhost\n"},
    {"/etc", "hostname", write_file, "sandbox\n"},
    {"/etc", "resolv.conf", write_file, ""},
    {"/etc", "shadow", remove_entry, NULL},
    {"/etc", "shadow-", remove_entry, NULL},
    {"/etc", "gshadow", remove_entry, NULL},
    {"/etc", "gshadow-", remove_entry, NULL},
    {"/etc", "pip.conf", remove_entry, NULL},
    {"/etc/apt", "auth.conf", remove_entry, NULL},
    {"/etc/apt", "auth.conf.d", remove_entry, NULL},
    {"/root", ".netrc", remove_entry, NULL},
    {"/root", ".npmrc", remove_entry, NULL},
    {"/root", ".pip", remove_entry, NULL},
    {"/root", ".ssh", remove_entry, NULL},
    {"/root/.config", "pip", remove_entry, NULL},
};

static int set_default(json_t *env, const char *name, const char *value)
{
    return json_object_get(env, name) ? 0 : json_object_set_new(env, name, json_string(value));
}

int sb_image_normalise(sb_image_job *job, int root_fd, json_t *env)
{
    for (const rule *next = rules; next < rules + sizeof rules / sizeof *rules; next++) {
        int result = next->apply(root_fd, next);
        if (result < 0)
            return sb_image_job_fail(job, result, "cannot prepare %s/%s in the image: %s",
                                     next->folder, next->name, strerror(-result));
    }
    /* The sandbox has its own. */
    json_object_del(env, "HOME");
    json_object_del(env, "HOSTNAME");
    if (set_default(env, "PATH", DEFAULT_PATH) < 0 || set_default(env, "LANG", "C.UTF-8") < 0)
        return -ENOMEM;
    return 0;
}
