/* A failure as a caller is told it. Each door gives it the shape of its own protocol. */
#pragma once

#include <stdbool.h>

typedef struct {
    unsigned status;        /* The HTTP status that fits. */
    const char *code;       /* Static, in snake case. Programs depend on it. */
    unsigned retry_after_s; /* Zero for none. */
    char message[2048];     /* The cause and the mend. It may quote bytes that are not UTF-8. */
} gw_error;

/* Fills the error in, and returns false. No argument may point into the error. */
__attribute__((format(printf, 4, 5))) bool gw_fail(gw_error *error, unsigned status,
                                                   const char *code, const char *format, ...);

/* Ends an operation that takes time. It is called exactly once, perhaps before the call that took
 * it returns. `error` is NULL for success. */
typedef void gw_done(void *context, const gw_error *error);
