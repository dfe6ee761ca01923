/* The inside of a notebook. Private to this library. */
#pragma once

#include "notebooks/notebook.h"

#define NB_MINOR_WITH_IDS 5

typedef struct nb_display nb_display;

/* An output that carries a display_id. */
typedef struct {
    size_t index;
    nb_display *display;
} nb_shown;

typedef struct {
    nb_cell_facts facts;
    bool is_code;
    kp_span json;    /* As it was read. */
    kp_buffer owned; /* Holds `json` for a cell that was not in the file. */
    bool replaced;   /* The three members below stand for those in `json`. */
    int64_t execution_count;
    kp_buffer outputs;
    kp_buffer shown; /* An array of nb_shown, in order. */
} nb_cell;

struct nb_notebook {
    kp_buffer text; /* The file, as strict JSON. */
    kp_buffer metadata;
    int64_t minor;
    nb_cell *cells;
    size_t count, capacity;
    void *displays; /* A tree of nb_display by id. */
    size_t output_bytes;
    kp_status status; /* The first failure of a change. */
};

/* Fills the error in, and returns false. */
__attribute__((format(printf, 2, 3))) bool nb_fail(nb_error *error, const char *format, ...);
/* Appends a saved file as strict JSON. */
bool nb_file_decode(kp_span file, kp_buffer *out, nb_error *error);

/* Adds a cell before the one at `index`. `json` is borrowed. Call nb_cells_identify afterwards. */
bool nb_cell_insert(nb_notebook *notebook, size_t index, kp_span json, nb_error *error);
void nb_cell_remove(nb_notebook *notebook, size_t index);
bool nb_cell_has_tag(const nb_cell *cell, const char *tag);
/* Gives each cell an id of its own, if the notebook's version has ids. */
void nb_cells_identify(nb_notebook *notebook);

/* Appends a text that is stored as a string or as a list of strings. False for anything else. */
bool nb_text_read(kp_span value, kp_buffer *out);
/* Appends the members of `object`, each followed by a comma, except those named in `except`, which
 * ends with NULL. */
void nb_members_write(kp_span object, const char *const *except, kp_buffer *out);
/* Sets metadata.GROUP.NAME to the JSON in `value`. */
void nb_metadata_set(nb_notebook *notebook, const char *group, const char *name,
                     const kp_buffer *value);

/* Appends an array of outputs. If `error`, an object with ename and evalue, is not empty and no
 * output shows an error, one is added. */
void nb_outputs_write_with_error(kp_span outputs, kp_span error, kp_buffer *out);
void nb_outputs_write(const nb_cell *cell, kp_buffer *out);
void nb_displays_release(nb_notebook *notebook);
