/* A notebook in nbformat 4. It is handled as raw JSON, so that metadata, attachments, unknown
 * fields and the digits of numbers pass through unchanged. */
#pragma once

#include <stdint.h>

#include "kernelproto/buffer.h"

#define NB_MAX_FILE_BYTES ((size_t)256 << 20)
#define NB_MAX_CELLS 50000
#define NB_NAME_SIZE 65 /* Of a cell's id, a kernel's name or a language. */

typedef struct nb_notebook nb_notebook;

/* Whole sentences that name the cause and the mend. */
typedef struct {
    char message[400];
} nb_error;

/* Takes a file as it was saved: UTF-8 or UTF-16, with or without a byte order mark. Whatever the
 * format demands and the file lacks, such as ids, is made up. NaN and the infinities become null.
 * NULL on failure. */
nb_notebook *nb_notebook_read(kp_span file, nb_error *error);
void nb_notebook_destroy(nb_notebook **notebook_p);
#define nb_notebook_auto __attribute__((cleanup(nb_notebook_destroy))) nb_notebook

typedef struct {
    bool runs;             /* Code that is not blank, and not tagged skip-execution. */
    bool may_raise;        /* Tagged raises-exception. */
    char id[NB_NAME_SIZE]; /* "" before nbformat 4.5. */
} nb_cell_facts;

size_t nb_notebook_count(const nb_notebook *notebook);
const nb_cell_facts *nb_notebook_cell(const nb_notebook *notebook, size_t index);
/* Appends a cell's source as plain text, with the line ends that Jupyter's editor would send. */
void nb_notebook_write_code(const nb_notebook *notebook, size_t index, kp_buffer *out);

/* Appends the notebook on one line, with each source as one string, as Jupyter's REST API gives it.
 * A lack of memory in any earlier change fails `out`. */
void nb_notebook_write(const nb_notebook *notebook, kp_buffer *out);
/* Appends a notebook's JSON as Jupyter saves it, so that it differs little from the file that it
 * came from: indented, with sorted members and with texts as lists of lines. */
void nb_file_write(kp_span notebook, kp_buffer *out);
