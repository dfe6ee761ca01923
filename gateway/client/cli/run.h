/* The parts of `cellgate run`. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "gateway/client/cli/copier.h"
#include "gateway/client/cli/running.h"
#include "notebooks/notebook.h"

/* run_input.c. `path` may be "-". The old outputs are left out. */
nb_notebook *gw_run_read_notebook(const char *path, gw_error *error);
/* Appends the object that --parameters, --parameter and --text make. */
bool gw_run_write_parameters(const gw_arguments *arguments, kp_buffer *out, gw_error *error);

/* run_output.c. Where the notebook goes. It is opened first, so that no run is wasted on a path
 * that cannot be written. A regular file is replaced in one step, and only by a whole notebook. */
typedef struct {
    int fd;
    char path[PATH_MAX], partial[PATH_MAX + 64];
    char backup[PATH_MAX + 64]; /* "" if none was made. */
} gw_run_output;

/* `path` may be "-". Close it also after a failure. */
bool gw_run_output_open(gw_run_output *output, const char *path, gw_error *error);
/* Whether saving would replace the notebook that is run. `input` may be "-". */
bool gw_run_output_is_input(const gw_run_output *output, const char *input);
/* Copies the file that will be replaced to PATH~, or if `numbered` to a new PATH.~N~. */
bool gw_run_output_back_up(gw_run_output *output, bool numbered, gw_error *error);
bool gw_run_output_save(gw_run_output *output, kp_span notebook, gw_error *error);
void gw_run_output_close(gw_run_output *output);

/* run_files.c. Each prints its failures. A file beneath the notebook's folder keeps its place
 * there, as it would in Jupyter, and any other goes to the top of the workspace. */
bool gw_run_upload(gw_copier *copier, const char *notebook_path);
/* A download has the path here that it has in the workspace. */
bool gw_run_download(gw_copier *copier);
/* Whether a --download covers this path in the workspace. */
bool gw_run_is_downloaded(const gw_arguments *arguments, const char *file);
/* Finds what would fail whatever the notebook does. A failure is for gw_cli_misuse. */
bool gw_run_check_files(const gw_arguments *arguments, gw_error *error);

/* run_changes.c. The caller frees `files`. */
typedef struct {
    json_t *files; /* For each path, its size and its time. */
    bool whole;    /* False after a failure or a signal, or past the limits. */
} gw_run_listing;

void gw_run_list(const gw_copier *copier, gw_run_listing *listing);
/* A new array of {path, change, size}. */
json_t *gw_run_compare(const gw_run_listing *before, const gw_run_listing *after);
/* With --quiet, it names only the files that will be lost. */
void gw_run_print_changes(const gw_copier *copier, const json_t *changes, bool whole);

/* run_watch.c. Sends the request and shows the progress. The first signal cancels the running
 * cell, and the second stops waiting. Appends the event with the result. */
bool gw_run_watch(const gw_arguments *arguments, const gw_remote *remote, const char *session,
                  kp_span request, kp_buffer *result, gw_error *error);
