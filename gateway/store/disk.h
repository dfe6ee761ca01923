#pragma once

#include "gateway/base/error.h"

/* Describes a system call on the state folder that failed with the errno `cause`: 507 `disk_full`,
 * or else 500 `storage_failed`. Returns false. */
bool gw_fail_disk(gw_error *error, const char *file, int cause);
