#include "gateway/store/disk.h"

#include <errno.h>
#include <string.h>

bool gw_fail_disk(gw_error *error, const char *file, int cause)
{
    if (cause == ENOSPC || cause == EDQUOT)
        return gw_fail(error, 507, "disk_full",
                       "The disk of the gateway's state folder is full, so %s cannot be written. "
                       "Free some space there and try again.",
                       file);
    return gw_fail(error, 500, "storage_failed", "%s in the gateway's state folder: %s.", file,
                   strerror(cause));
}
