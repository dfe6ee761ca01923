/* A session's files, while hostile code changes them. All of it blocks. Failures are a negative
 * errno, and -EXDEV means that a path or a link leads out of the workspace.
 *
 * `root` is the workspace folder. Paths are spelled as inside the sandbox: relative to the
 * workspace, or absolute under /workspace or /home/user. Links are followed the same way.
 * A change is on the disk when its function returns zero. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SB_GUEST_HOME "/home/user"

typedef enum { SB_FILE_REGULAR, SB_FILE_FOLDER, SB_FILE_OTHER } sb_file_type;

/* A link is described by what it leads to. One that leads nowhere, or out, is SB_FILE_OTHER. */
typedef struct {
    char *name;        /* Any bytes. */
    char *link_target; /* NULL unless it is a link. */
    sb_file_type type;
    unsigned permissions;
    int64_t size, modified_unix_us;
    uint64_t version; /* Differs once the file is changed or replaced. */
} sb_file;

void sb_file_release(sb_file *file);

typedef struct {
    sb_file *files; /* Sorted by the bytes of their names. */
    size_t count;
    bool more; /* Names follow the last one. */
} sb_listing;

void sb_listing_release(sb_listing *listing);

/* Outputs are written only on success, and are the caller's to release. */

int sb_workspace_stat(int root, const char *path, sb_file *out);
/* The first `limit` entries whose names sort after `after`, which may be NULL. */
int sb_workspace_list(int root, const char *path, const char *after, size_t limit, sb_listing *out);
/* A descriptor for reading a regular file or a folder. Anything else gives -ENXIO. */
int sb_workspace_open(int root, const char *path, sb_file *out);

/* These two make the missing folders above the new name. */
int sb_workspace_make_folder(int root, const char *path, sb_file *out);
int sb_workspace_rename(int root, const char *from, const char *to, sb_file *out);
/* A link is removed itself. The workspace gives -EBUSY. -EAGAIN if a folder grows as fast as it is
 * emptied. */
int sb_workspace_remove(int root, const char *path, bool recursive);

/* A file that is being written, and that has no name yet. */
typedef struct {
    int fd;
    int folder;    /* -1, unless the file system made it take a passing name in this folder. */
    char name[48]; /* That name. */
} sb_upload;

#define SB_NO_UPLOAD ((sb_upload){.fd = -1, .folder = -1})

/* Fails at once if `path` cannot become a file, or if `size` bytes (-1: unknown) cannot fit. */
int sb_upload_open(int root, const char *path, int64_t size, sb_upload *out);
int sb_upload_write(sb_upload *upload, const char *data, size_t size);
/* Puts it in place in one step, with the permissions of the file that it replaces. */
int sb_upload_commit(sb_upload *upload, int root, const char *path, sb_file *out);
/* Also after a commit, and for SB_NO_UPLOAD. */
void sb_upload_close(sb_upload *upload);
