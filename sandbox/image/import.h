#pragma once

#include "sandbox/image/catalog.h"

/* Fills a draft from an OCI or `docker save` archive, which may be compressed. `source` is a file,
 * an unpacked folder, or "-" for standard input. */
int sb_image_import(sb_image_job *job, const sb_draft *draft, const char *source);
