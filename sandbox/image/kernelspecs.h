#pragma once

#include <jansson.h>

#include "sandbox/image/job.h"

/* The files of a kernelspec's folder that are served to frontends. */
#define SB_KERNELSPEC_LOGOS "logo-32x32.png", "logo-64x64.png", "logo-svg.svg"
/* The member of a kernelspec that has them in base64, where the gateway cannot read the image. */
#define SB_KERNELSPEC_FILES "resource_files"

/* Finds up to 64 Jupyter kernelspecs in an image: on JUPYTER_PATH, beside each folder on PATH and
 * in the usual system folders. The first of a name wins, and a broken one is reported and left out.
 * Returns a new object of each kernel.json plus "resource_dir" by name, or NULL without memory. */
json_t *sb_kernelspecs_find(const sb_image_job *job, int root_fd, const json_t *env);
