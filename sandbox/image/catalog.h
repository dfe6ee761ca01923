/* Listing, adding and removing the images of a store. A NULL data_dir means all default folders
 * when listing, and the first of them when changing anything.
 *
 * Content stays while it has a name, or a pin whose state folder exists. Every change frees the
 * content that has neither, and whatever an interrupted build or import left. */
#pragma once

#include <jansson.h>

#include "sandbox/image/job.h"

/* An array of {name, id, created_at, size_bytes, kernels: [name], used_by: [state folder],
 * data_dir}. Content without a name has a null name. An unreadable manifest gives `error`. */
int sb_catalog_list(const char *data_dir, json_t **out);

/* Drops a name. *kept_for is an array of the other names and the state folders that keep its
 * content, and is empty if the content is gone. -ENOENT if there is no such name. */
int sb_catalog_remove(const char *data_dir, const char *name, json_t **kept_for);

/* An image being made, in a private folder of the store. Nobody sees it before the commit. */
typedef struct {
    int images_fd;
    int work_fd; /* For scratch files. */
    int root_fd;
    char work_name[32];
    char work_path[4096];
    json_t *env;
} sb_draft;

/* The draft must be ended even if this fails. */
int sb_draft_begin(sb_image_job *job, const char *data_dir, sb_draft *out);
/* Normalises the root, stores it durably under its id, and then points `name` at it. */
int sb_draft_commit(sb_image_job *job, const sb_draft *draft, const char *name);
void sb_draft_end(sb_draft *draft);
