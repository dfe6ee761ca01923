/* Copies files and folders to and from a session. Each failure is printed and counted, and the rest
 * is still copied. A signal stops the copying. */
#pragma once

#include "gateway/client/cli/sessions.h"

typedef struct {
    const gw_arguments *arguments;
    gw_remote *remote;
    char session[KP_UUID_SIZE];
    bool quiet;
    int64_t files, bytes, skipped, failed;
} gw_copier;

/* Sources go into `to` if it is a folder or ends with a slash, and otherwise become it. "-" is
 * standard input or output. */
void gw_copier_upload(gw_copier *self, char *const *sources, int count, const char *to);
/* With `into`, `to` is taken for a folder. One that is missing is made. */
void gw_copier_download(gw_copier *self, const char *from, const char *to, bool into);
/* Appends a page of a folder's listing. `after` is "", or the "next" of the page before. A failure
 * is neither printed nor counted. */
bool gw_copier_list(const gw_copier *self, const char *folder, const char *after, kp_buffer *page,
                    gw_error *error);
