/* Putting the results of a run into a notebook. */
#pragma once

#include "kernelproto/collector.h"
#include "notebooks/notebook.h"

/* Of all new outputs of a notebook together. */
#define NB_MAX_OUTPUT_BYTES ((size_t)128 << 20)

/* Empties the cells that run, so that none shows an old result if the run stops before it. */
void nb_outputs_clear(nb_notebook *notebook);
/* Gives a cell its outputs and its count. `stopped` says that the gateway ended the cell: if the
 * kernel showed no error, the collector's is added. False if the outputs would pass the limit: a
 * note then stands for them. */
bool nb_outputs_take(nb_notebook *notebook, size_t index, const kp_collector *collector,
                     bool stopped);
/* Applies an iopub message of the running cell to the outputs of earlier cells that carry its
 * display_id. False if that would pass the limit: they then stay as they are. */
bool nb_outputs_update(nb_notebook *notebook, const kp_message *message);
