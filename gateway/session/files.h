/* A session's files, as every door sees them. Leases, limits and the audit records (file.read,
 * file.write, file.list, file.mkdir, file.rename, file.remove) are behind these functions.
 *
 * A path is spelled as inside the sandbox: relative to the workspace ("" is the workspace itself),
 * or absolute under /workspace or /home/user. Links are followed while they stay inside. Arguments
 * are copied. No callback comes before the call that took it returns, and what a callback is given
 * is borrowed. The codes of errors are listed in docs/files.md. */
#pragma once

#include "gateway/session/session.h"
#include "sandbox/workspace.h"

#define GW_MAX_LISTING 10000

typedef void gw_file_done(void *context, const sb_file *file, const gw_error *error);
typedef void gw_listing_done(void *context, const sb_listing *listing, const gw_error *error);
typedef void gw_content_done(void *context, const sb_file *file, kp_span content,
                             const gw_error *error);

/* Each of these calls `done` exactly once. */
void gw_files_stat(gw_session *session, const gw_caller *caller, const char *path,
                   gw_file_done *done, void *context);
/* The first `limit` entries (1 to GW_MAX_LISTING) whose names sort after `after`, which may be
 * NULL. */
void gw_files_list(gw_session *session, const gw_caller *caller, const char *path,
                   const char *after, size_t limit, gw_listing_done *done, void *context);
/* Makes the missing folders above it too. 409 file_exists if the name is taken. */
void gw_files_make_folder(gw_session *session, const gw_caller *caller, const char *path,
                          gw_file_done *done, void *context);
/* Replaces a file at `to`, and makes the missing folders above it. */
void gw_files_rename(gw_session *session, const gw_caller *caller, const char *from, const char *to,
                     gw_file_done *done, void *context);
/* A link is removed itself. A folder that has entries needs `recursive`. */
void gw_files_remove(gw_session *session, const gw_caller *caller, const char *path, bool recursive,
                     gw_done *done, void *context);
/* At most `most` bytes from `offset` on, in memory. */
void gw_files_read(gw_session *session, const gw_caller *caller, const char *path, int64_t offset,
                   size_t most, gw_content_done *done, void *context);
/* A whole upload from memory. */
void gw_files_write(gw_session *session, const gw_caller *caller, const char *path, kp_span content,
                    gw_file_done *done, void *context);

/* Appends the file as /v1 shows it. */
void gw_files_describe(const sb_file *file, kp_buffer *out);

/* A file on its way out, in constant memory. Handlers may close their own download. */
typedef struct gw_download gw_download;

typedef struct {
    /* A regular file or a folder. Only a file can be started. */
    void (*opened)(void *context, const sb_file *file);
    /* gw_download_peek has bytes again. */
    void (*readable)(void *context);
    /* Nothing follows. A file that shrinks under a download fails it. */
    void (*failed)(void *context, const gw_error *error);
} gw_download_handlers;

/* `handlers` must be static. Every download must be closed. */
gw_download *gw_download_open(gw_session *session, const gw_caller *caller, const char *path,
                              const gw_download_handlers *handlers, void *context);
/* Once, after `opened`. The range lies within the file. */
void gw_download_start(gw_download *download, int64_t offset, int64_t size);
/* The next bytes, valid until gw_download_advance. After an empty span, wait for `readable`. */
kp_span gw_download_peek(gw_download *download);
void gw_download_advance(gw_download *download, size_t size);
/* No handler is called again. */
void gw_download_close(gw_download **download_p);

/* An upload on its way in, in constant memory. Until it is finished nothing of it can be seen, and
 * then it replaces the old file at once. Missing folders are made. Handlers may close their own
 * intake. */
typedef struct gw_intake gw_intake;

typedef struct {
    /* gw_intake_write takes bytes: for the first time, or again. */
    void (*writable)(void *context);
    /* At most once: after gw_intake_finish, or at any time with an error. */
    gw_file_done *done;
} gw_intake_handlers;

/* `size` is -1 if it is unknown. `handlers` must be static. Every intake must be closed. */
gw_intake *gw_intake_open(gw_session *session, const gw_caller *caller, const char *path,
                          int64_t size, const gw_intake_handlers *handlers, void *context);
/* How many of the bytes it took. After fewer than all, wait for `writable`. */
size_t gw_intake_write(gw_intake *intake, kp_span bytes);
/* The same without a copy: takes all of `*chunk` and leaves an empty buffer there. False if it must
 * not be called again before `writable`. */
bool gw_intake_swap(gw_intake *intake, kp_buffer *chunk);
void gw_intake_finish(gw_intake *intake);
/* No handler is called again. An upload that was not finished leaves nothing behind. */
void gw_intake_close(gw_intake **intake_p);
