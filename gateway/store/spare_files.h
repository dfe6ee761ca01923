/* Empty files that are made ahead of need. Making one can take a twentieth of a new session's time
 * to its first result, and renaming one takes far less. */
#pragma once

#include "gateway/base/loop.h"

typedef struct gw_spare_files {
    gw_timer refill;
    unsigned count;
} gw_spare_files;

void gw_spare_files_start(gw_spare_files *files, gw_loop *loop);
void gw_spare_files_stop(gw_spare_files *files);
/* Puts an empty file at `path`, if one is left. So open it with O_CREAT all the same. */
void gw_spare_files_place(gw_spare_files *files, const char *path);
