/* Why something failed, in words for the operator. */
#pragma once

typedef struct {
    char text[1536];
} sb_error;

/* Returns `code`, a negative errno. No argument may point into the error. */
__attribute__((format(printf, 3, 4))) int sb_fail(sb_error *error, int code, const char *format,
                                                  ...);
/* The same, with the text of `code` after a colon. */
__attribute__((format(printf, 3, 4))) int sb_fail_call(sb_error *error, int code,
                                                       const char *format, ...);
