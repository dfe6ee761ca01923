/* Small files in folders that no sandbox can reach. Failures are a negative errno. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char text[PATH_MAX];
} sb_path;

/* A path that is too long comes out empty, so that using it fails. */
__attribute__((format(printf, 1, 2))) sb_path sb_path_of(const char *format, ...);

/* Reads what fits, and adds a terminator. */
int sb_smallfile_read(const char *folder, const char *name, char *out, size_t size);
/* One write to a file that exists, as /proc and /sys want it. */
__attribute__((format(printf, 3, 4))) int sb_smallfile_set(const char *folder, const char *name,
                                                           const char *format, ...);

/* Replaces the file at once. A durable one survives the loss of power. */
int sb_smallfile_store(const char *folder, const char *name, const json_t *value, bool durable);
/* A new object. -EBADMSG if it is damaged, and -EPROTO if its "format" is above `newest_format`. */
int sb_smallfile_load(const char *folder, const char *name, int newest_format, json_t **out);
/* The string that a member holds, or "". */
const char *sb_json_text(const json_t *object, const char *name);

/* Waits until a file or folder is on the disk. */
int sb_path_sync(const char *path);
/* Locks a file or folder, waiting up to `limit_ms`. Returns a descriptor, or -EWOULDBLOCK. */
int sb_path_lock(const char *path, int flags, int limit_ms);
