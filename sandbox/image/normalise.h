#pragma once

#include <jansson.h>

#include "sandbox/image/job.h"

/* Gives an unpacked root and its environment what every sandbox expects: mount points, the
 * sandbox's user and host name, PATH and LANG. Removes the usual holders of credentials, since an
 * image is readable by everyone. */
int sb_image_normalise(sb_image_job *job, int root_fd, json_t *env);
