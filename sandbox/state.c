#include "sandbox/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

/* The launcher of a gateway that was killed first finishes what it was doing. */
#define LAUNCHER_WAIT_MS 120000

static const char *const folders[] = {"gateway",   "sandboxes", "volumes",
                                      "snapshots", "assets",    "runtimes"};

static int make_with_parents(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        (void)mkdir(sb_path_of("%.*s", (int)(slash - path), path).text, 0755); /* The last tells. */
    return mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : 0;
}

static int enter(const char *path, sb_state *state, sb_error *error)
{
    struct stat status;
    int result = make_with_parents(path);
    if (result < 0 || chdir(path) < 0 || stat(".", &status) < 0 ||
        !getcwd(state->path, sizeof state->path))
        return sb_fail_call(error, result < 0 ? result : -errno, "cannot use the state folder %s",
                            path);
    /* Whoever could change its entries would choose what root mounts, runs and removes. */
    bool shared = (status.st_mode & S_IWOTH) || ((status.st_mode & S_IWGRP) && status.st_gid != 0);
    if (geteuid() == 0 && (status.st_uid != 0 || shared))
        return sb_fail(error, -EPERM,
                       "the state folder %s must belong to root, and nobody else may write to it: "
                       "choose another, or mend it with chown and chmod",
                       path);
    return 0;
}

static int check_format(const char *path, sb_error *error)
{
    char text[32];
    int result = sb_smallfile_read(".", "FORMAT", text, sizeof text);
    if (result == 0 && strtol(text, NULL, 10) > SB_STATE_FORMAT)
        return sb_fail(error, -EPROTO, "%s was written by a newer cellgate: upgrade this one",
                       path);
    if (result == -ENOENT || (result == 0 && !*text)) {
        SB_TREE_FD fd = open("FORMAT", O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
        result = fd < 0 || dprintf(fd, "%d\n", SB_STATE_FORMAT) < 0 ? -errno : 0;
    }
    return result < 0 ? sb_fail_call(error, result, "cannot use %s/FORMAT", path) : 0;
}

/* Also if the folder is the user's already, since root may have restored a file in it.
 * While a folder is root's, the last user of its files cannot swap them for links to others. */
static int give_away(int parent, const char *name, uid_t user, gid_t group, int depth)
{
    struct stat status;
    SB_TREE_FD folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || fstat(folder, &status) < 0)
        return -errno;
    if (depth > SB_TREE_MAX_DEPTH)
        return 0;
    SB_TREE_NAMES names = {0};
    int result = fchown(folder, 0, 0) < 0 || fchmod(folder, 0700) < 0
                     ? -errno
                     : sb_tree_list(folder, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        if (fstatat(folder, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
            return -errno;
        if (S_ISDIR(status.st_mode))
            result = give_away(folder, names.items[i], user, group, depth + 1);
        else if (status.st_nlink == 1 &&
                 fchownat(folder, names.items[i], user, group, AT_SYMLINK_NOFOLLOW) < 0)
            result = -errno;
    }
    return result == 0 && fchown(folder, user, group) < 0 ? -errno : result;
}

static int lay_out(const char *path, uid_t user, gid_t group, sb_error *error)
{
    int result = check_format(path, error);
    for (size_t i = 0; result == 0 && i < sizeof folders / sizeof *folders; i++)
        if (mkdir(folders[i], 0700) < 0 && errno != EEXIST)
            result = sb_fail_call(error, -errno, "cannot make %s/%s", path, folders[i]);
    if (result == 0 && geteuid() == 0 &&
        (result = give_away(AT_FDCWD, "gateway", user, group, 0)) < 0)
        sb_fail_call(error, result, "cannot give %s/gateway to user %u", path, user);
    return result;
}

static bool has_entries(const char *path)
{
    SB_TREE_NAMES names = {0};
    return sb_tree_list_path(path, &names) < 0 || names.count > 0;
}

int sb_state_open(const char *path, uid_t user, gid_t group, sb_state *out, sb_error *error)
{
    int result = enter(path, out, error);
    if (result < 0)
        return result;
    SB_TREE_FD ours = sb_path_lock("gateway.lock", O_RDWR | O_CREAT, 0);
    if (ours == -EWOULDBLOCK)
        return sb_fail(error, ours,
                       "another gateway is using the state folder %s: stop it, or choose another "
                       "with --state-dir",
                       path);
    SB_TREE_FD theirs =
        ours < 0 ? ours : sb_path_lock("launcher.lock", O_RDWR | O_CREAT, LAUNCHER_WAIT_MS);
    if (theirs < 0)
        return sb_fail_call(error, theirs, "cannot lock the state folder %s", path);
    if ((result = lay_out(path, user, group, error)) < 0)
        return result;
    out->in_use = has_entries("volumes") || has_entries("snapshots");
    out->gateway_lock = ours;
    out->launcher_lock = theirs;
    ours = theirs = -1;
    return 0;
}

int sb_state_remove(const char *parent, const char *name)
{
    SB_TREE_FD folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? -errno : sb_tree_remove(folder, name);
}

void sb_state_erase(const sb_state *state)
{
    /* What cannot be removed stays for the operator to see. */
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        (void)sb_state_remove(".", folders[i]);
    (void)unlink("FORMAT");
    (void)unlink("gateway.lock");
    (void)unlink("launcher.lock");
    (void)rmdir(state->path);
}
