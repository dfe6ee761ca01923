/* A verb's --help. */
#pragma once

#include "gateway/client/cli/arguments.h"
#include "kernelproto/span.h"

void gw_help_print(const gw_verb *verb);

/* Moves what stands before the next `separator` out of a declaration's text, which may be NULL.
 * False at the end. */
bool gw_help_next(const char **rest, char separator, kp_span *out);
