/* Parameters, by papermill's convention: a cell of assignments, tagged injected-parameters, takes
 * the place of an earlier such cell, or else follows the cell tagged parameters, or else comes
 * first. */
#pragma once

#include "notebooks/notebook.h"

#define NB_MAX_PARAMETER_BYTES ((size_t)4 << 20)

/* `parameters` is a strict JSON object, or empty. With no members, nothing changes. Appends an
 * array of sentences to `warnings`, about parameters that the notebook does not seem to expect. */
bool nb_parameters_inject(nb_notebook *notebook, kp_span parameters, const char *language,
                          kp_buffer *warnings, nb_error *error);
