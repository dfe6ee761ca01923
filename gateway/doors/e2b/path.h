/* Paths as E2B spells them: relative ones and ~ start from /home/user. */
#pragma once

#include <limits.h>

#include "gateway/base/error.h"
#include "kernelproto/span.h"

typedef struct {
    char text[PATH_MAX]; /* Absolute, without "." or a doubled or final slash. ".." is kept. */
} gw_e2b_path;

/* NULL gives the home folder. */
bool gw_e2b_path_make(const char *given, gw_e2b_path *out, gw_error *error);
/* From a member of a JSON object. */
bool gw_e2b_path_read(kp_span object, const char *name, gw_e2b_path *out, gw_error *error);
