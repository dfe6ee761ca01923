/* A session's files, while hostile code changes them. All of it blocks. Failures are a negative
 * errno, and -EXDEV means that a path or a link leads out of the workspace.
 *
 * `root` is the workspace folder. Paths are spelled as inside the sandbox: relative to the
 * workspace, or absolute under /workspace or /home/user. Links are followed the same way. */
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
