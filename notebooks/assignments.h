/* JSON values as assignments in a kernel's language. Private to this library. */
#pragma once

#include "notebooks/notebook.h"

#define NB_PARAMETER_NAME_SIZE 256
#define NB_MAX_PARAMETER_DEPTH 32

/* Appends a comment and a line for each member of a strict JSON object. Neither a name nor a value
 * can become code of its own. */
bool nb_assignments_write(kp_span parameters, const char *language, kp_buffer *out,
                          nb_error *error);
