#include <inttypes.h>
#include <stdlib.h>

#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

enum { MAJOR, MINOR, CELLS, METADATA, MEMBERS };
static const char *const members[MEMBERS + 1] = {"nbformat", "nbformat_minor", "cells", "metadata"};

static bool check_version(kp_span text, const kp_span *found, nb_error *error)
{
    int64_t major = 0;
    if (kp_json_type_of(text) != KP_JSON_OBJECT)
        return nb_fail(error, "This is not a notebook: an .ipynb file holds a JSON object.");
    if (!found[MAJOR].size && !found[CELLS].size)
        return nb_fail(error,
                       "This is JSON, but no notebook: it lacks \"nbformat\" and \"cells\".");
    if (!found[MAJOR].size)
        return true;
    if (!kp_json_read_integer(found[MAJOR], &major))
        return nb_fail(error, "The notebook's \"nbformat\" must be the integer 4.");
    if (major < 4)
        return nb_fail(error,
                       "The notebook is in version %" PRId64 " of the format, and version 4 is "
                       "needed. Convert it with `jupyter nbconvert --to notebook`.",
                       major);
    return major == 4 ||
           nb_fail(error, "The notebook is in version %" PRId64 " of the format. Only 4 is known.",
                   major);
}

static bool read_document(nb_notebook *notebook, nb_error *error)
{
    kp_span text = kp_buffer_span(&notebook->text), found[MEMBERS], cell;
    kp_json_pick(text, members, MEMBERS, found);
    if (!check_version(text, found, error))
        return false;
    if (kp_json_type_of(found[CELLS]) != KP_JSON_ARRAY)
        return nb_fail(error, "The notebook has no list of \"cells\".");
    if (!kp_json_read_integer(found[MINOR], &notebook->minor) || notebook->minor < 0)
        notebook->minor = NB_MINOR_WITH_IDS;
    bool has_metadata = kp_json_type_of(found[METADATA]) == KP_JSON_OBJECT;
    kp_json_write_line(&notebook->metadata, has_metadata ? found[METADATA] : KP_SPAN("{}"));
    for (size_t cursor = 0; kp_json_next(found[CELLS], &cursor, NULL, &cell);) {
        if (!nb_cell_insert(notebook, notebook->count, cell, error))
            return false;
        /* Some editors add ids and leave the version, and then only 4.5 can keep them. */
        if (notebook->cells[notebook->count - 1].facts.id[0] && notebook->minor < NB_MINOR_WITH_IDS)
            notebook->minor = NB_MINOR_WITH_IDS;
    }
    nb_cells_identify(notebook);
    return true;
}

nb_notebook *nb_notebook_read(kp_span file, nb_error *error)
{
    nb_notebook *notebook = calloc(1, sizeof *notebook);
    if (!notebook)
        nb_fail(error, "There is no memory for the notebook.");
    else if (!nb_file_decode(file, &notebook->text, error) || !read_document(notebook, error))
        nb_notebook_destroy(&notebook);
    return notebook;
}

void nb_notebook_destroy(nb_notebook **notebook_p)
{
    nb_notebook *notebook = *notebook_p;
    if (!notebook)
        return;
    while (notebook->count)
        nb_cell_remove(notebook, notebook->count - 1);
    nb_displays_release(notebook);
    free(notebook->cells);
    kp_buffer_release(&notebook->text);
    kp_buffer_release(&notebook->metadata);
    free(notebook);
    *notebook_p = NULL;
}

static void write_results(const nb_cell *cell, kp_buffer *out)
{
    kp_span old[2];
    kp_json_pick(cell->json, (const char *const[]){"execution_count", "outputs"}, 2, old);
    int64_t count = cell->execution_count;
    if (!cell->replaced && !kp_json_read_integer(old[0], &count))
        count = -1;
    if (count < 0)
        kp_buffer_add_text(out, "\"execution_count\":null,\"outputs\":");
    else
        kp_buffer_format(out, "\"execution_count\":%" PRId64 ",\"outputs\":", count);
    if (cell->replaced)
        nb_outputs_write(cell, out);
    else
        kp_json_write_line(out, kp_json_type_of(old[1]) == KP_JSON_ARRAY ? old[1] : KP_SPAN("[]"));
    kp_buffer_add_text(out, ",");
}

/* Only code may have outputs and a count, though some editors give them to every cell. */
static void write_cell(const nb_cell *cell, kp_buffer *out)
{
    static const char *const rewritten[] = {"metadata", "source",          "id",
                                            "outputs",  "execution_count", NULL};
    kp_span found[2];
    kp_json_pick(cell->json, rewritten, 2, found);
    kp_buffer_add_text(out, "{");
    nb_members_write(cell->json, rewritten, out);
    if (cell->facts.id[0])
        kp_buffer_format(out, "\"id\":\"%s\",", cell->facts.id);
    if (cell->is_code)
        write_results(cell, out);
    kp_buffer_add_text(out, "\"metadata\":");
    kp_json_write_line(out, kp_json_type_of(found[0]) == KP_JSON_OBJECT ? found[0] : KP_SPAN("{}"));
    kp_buffer_auto source = {0};
    (void)nb_text_read(found[1], &source); /* If there is none, it is empty. */
    kp_buffer_fail(out, source.status);
    kp_buffer_add_text(out, ",\"source\":");
    kp_json_write_string(out, kp_buffer_span(&source));
    kp_buffer_add_text(out, "}");
}

void nb_notebook_write(const nb_notebook *notebook, kp_buffer *out)
{
    kp_buffer_fail(out, notebook->status ? notebook->status : notebook->metadata.status);
    kp_buffer_add_text(out, "{");
    nb_members_write(kp_buffer_span(&notebook->text), members, out);
    kp_buffer_add_text(out, "\"cells\":[");
    for (size_t i = 0; i < notebook->count; i++) {
        kp_buffer_add_text(out, i ? "," : "");
        write_cell(&notebook->cells[i], out);
    }
    kp_buffer_add_text(out, "],\"metadata\":");
    kp_buffer_add(out, kp_buffer_span(&notebook->metadata));
    kp_buffer_format(out, ",\"nbformat\":4,\"nbformat_minor\":%" PRId64 "}", notebook->minor);
}
