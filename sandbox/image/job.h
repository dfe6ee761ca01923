/* The limits, progress and failure message of one build or import. */
#pragma once

#include <stdint.h>

#define SB_IMAGE_DEFAULT_MAX_BYTES (UINT64_C(32) << 30)
#define SB_IMAGE_DEFAULT_MAX_ENTRIES UINT64_C(2000000)

typedef struct {
    /* Totals over all the layers of an image, uncompressed. Passing either gives -EFBIG. */
    uint64_t max_bytes;
    uint64_t max_entries;
    void (*progress)(const char *line); /* May be NULL. */
    char error[1024];
} sb_image_job;

/* Both replace control characters, since messages quote names from archives. */
__attribute__((format(printf, 2, 3))) void sb_image_job_report(const sb_image_job *job,
                                                               const char *format, ...);
/* Sets job->error and returns `error`. */
__attribute__((format(printf, 3, 4))) int sb_image_job_fail(sb_image_job *job, int error,
                                                            const char *format, ...);
