#include "gateway/store/spare_files.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "sandbox/smallfile.h"

#define SPARES 4
#define REFILL_MS 100

static sb_path path_of(unsigned index)
{
    return sb_path_of("spare.%u", index);
}

static void refill(void *context)
{
    gw_spare_files *self = context;
    while (self->count < SPARES &&
           (mknod(path_of(self->count).text, S_IFREG | 0600, 0) == 0 || errno == EEXIST))
        self->count++;
}

void gw_spare_files_start(gw_spare_files *files, gw_loop *loop)
{
    gw_timer_init(&files->refill, loop, refill, files);
    refill(files);
}

void gw_spare_files_stop(gw_spare_files *files)
{
    gw_timer_stop(&files->refill);
}

void gw_spare_files_place(gw_spare_files *files, const char *path)
{
    if (files->count)
        (void)rename(path_of(--files->count).text, path);
    if (!gw_timer_is_running(&files->refill))
        gw_timer_start(&files->refill, REFILL_MS);
}
