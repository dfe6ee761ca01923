/* Reading one image from an OCI layout, or from the older layout of `docker save`. */
#pragma once

#include <jansson.h>

#include "sandbox/image/job.h"

/* Unpacks the layers of the image for this machine's architecture into root_fd, checking each
 * digest before its blob is used, and adds the image's environment to `env`. */
int sb_oci_unpack(sb_image_job *job, int layout_fd, int root_fd, json_t *env);
