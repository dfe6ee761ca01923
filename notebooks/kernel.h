/* Which kernel a notebook is for. */
#pragma once

#include "notebooks/notebook.h"

/* A kernel is offered as a JSON object with the strings name, display_name and language, and
 * perhaps `kernel`, a second name. The first of an array of them is the default. */
typedef struct {
    char name[NB_NAME_SIZE], language[NB_NAME_SIZE], display_name[256];
} nb_kernel;

/* Chooses by name and then by language, since the name is often that of somebody's own environment.
 * Fails if the notebook names a language that is not on offer. */
bool nb_kernel_choose(const nb_notebook *notebook, kp_span offers, nb_kernel *out, nb_error *error);
/* False if there is no offer of that name. `out` then has only the name. */
bool nb_kernel_find(kp_span offers, const char *name, nb_kernel *out);
/* Fills in the kernelspec and the language_info, where the notebook has none that is valid. */
void nb_kernel_record(nb_notebook *notebook, const nb_kernel *kernel);
