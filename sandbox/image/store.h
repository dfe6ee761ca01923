/* Finding images in the data folders.
 *
 *   DATA/images/ID/rootfs       the root file system; ID is a SHA-256 of its content
 *   DATA/images/ID/image.json   the manifest: format, id, created_at, size_bytes, env, kernels
 *   DATA/images/ID/pins/        one link for each state folder that uses the image
 *   DATA/images/names/NAME      a link to ../ID
 *   DATA/runsc/runsc            see runsc.h
 *
 * The default data folders are $CELLGATE_DATA_DIR alone if it is set. Otherwise root has
 * /var/lib/cellgate, and anyone else has ${XDG_DATA_HOME:-~/.local/share}/cellgate and then
 * /var/lib/cellgate. */
#pragma once

#include <jansson.h>
#include <limits.h>

typedef struct {
    char id[65];
    char rootfs[PATH_MAX];
    json_t *manifest;
} sb_image;

/* Returns 0, -ENOENT, -EINVAL for a bad name, or -EPROTO for a manifest that is damaged or has a
 * newer format. A NULL data_dir searches the default folders. */
int sb_image_open(const char *data_dir, const char *name_or_id, sb_image *out);
/* Accepts a zeroed or closed image. */
void sb_image_close(sb_image *image);

/* Records that state_dir uses the image, so that its content outlives its names for as long as
 * that folder exists. A store that the caller cannot write records nothing and returns 0. */
int sb_image_pin(const sb_image *image, const char *state_dir);
void sb_image_unpin(const sb_image *image, const char *state_dir);
