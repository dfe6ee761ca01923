/* Work on a folder whose content is untrusted. Every path resolves as if that folder were the
 * root, so no symbolic link leads out of it. Failures are a negative errno. */
#pragma once

#include <jansson.h>
#include <stddef.h>

/* Deeper folders are refused with -ENAMETOOLONG, which bounds every recursive walk. */
#define SB_TREE_MAX_DEPTH 128

void sb_tree_close(const int *fd);
#define SB_TREE_FD __attribute__((cleanup(sb_tree_close))) int

typedef struct {
    char **items;
    size_t count;
} sb_tree_names;

void sb_tree_names_free(sb_tree_names *names);
#define SB_TREE_NAMES __attribute__((cleanup(sb_tree_names_free))) sb_tree_names

/* These return a descriptor. Folders are made with mode 0755, whatever the umask. */
int sb_tree_open_folder(int root_fd, const char *path);
int sb_tree_open_folder_without_links(int root_fd, const char *path);
int sb_tree_make_folders(int root_fd, const char *path);
/* -EINVAL for anything but a regular file. */
int sb_tree_open_file(int root_fd, const char *path);

/* The entries of a folder, sorted by their bytes. */
int sb_tree_list(int folder_fd, sb_tree_names *out);
/* The same for a folder whose own path is trusted. */
int sb_tree_list_path(const char *path, sb_tree_names *out);
/* Removes one entry and all below it, following no link. A missing entry is not an error. */
int sb_tree_remove(int folder_fd, const char *name);
int sb_tree_empty(int folder_fd);

/* The caller frees *out, which gets a terminator. -EFBIG above max_bytes. */
int sb_tree_read(int root_fd, const char *path, size_t max_bytes, char **out, size_t *size);
/* -EPROTO if the file is not a JSON object or array. */
int sb_tree_read_json(int root_fd, const char *path, size_t max_bytes, json_t **out);
/* Replaces one entry of a folder by a new file with mode 0644. */
int sb_tree_write(int folder_fd, const char *name, const void *data, size_t size);
