/* A file of records that are only ever appended. A record survives the death of the process once
 * the call returns. One that was cut off, or damaged by a loss of power, ends the file for its
 * reader. A record is its size and its XXH3 hash, as kp_serial numbers, and then its bytes.
 * Failures are a negative errno. */
#pragma once

#include <stdint.h>

#include "kernelproto/serial.h"

typedef struct {
    int fd; /* -1 while it is closed. */
    int64_t size;
} gw_logfile;

#define GW_LOGFILE_CLOSED ((gw_logfile){.fd = -1})

/* Makes the file, or empties it. */
int gw_logfile_create(gw_logfile *file, const char *path);
void gw_logfile_close(gw_logfile *file);
/* After a failure, the file is as it was. */
int gw_logfile_append(gw_logfile *file, kp_span record);
int gw_logfile_clear(gw_logfile *file);

/* Calls `take` for each whole record, until it returns false. A missing file has none. */
int gw_logfile_read(const char *path, bool (*take)(void *context, kp_serial *record),
                    void *context);
