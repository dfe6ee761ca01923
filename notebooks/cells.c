#include <assert.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

size_t nb_notebook_count(const nb_notebook *notebook)
{
    return notebook->count;
}

const nb_cell_facts *nb_notebook_cell(const nb_notebook *notebook, size_t index)
{
    assert(index < notebook->count);
    return &notebook->cells[index].facts;
}

void nb_notebook_write_code(const nb_notebook *notebook, size_t index, kp_buffer *out)
{
    assert(index < notebook->count);
    size_t kept = out->size;
    (void)nb_text_read(kp_json_get(notebook->cells[index].json, "source"), out); /* Checked. */
    for (size_t i = kept; i < out->size; i++)
        if (out->data[i] != '\r' || out->data[i + 1] != '\n')
            out->data[kept++] = out->data[i];
    kp_buffer_truncate(out, kept);
}

bool nb_cell_has_tag(const nb_cell *cell, const char *tag)
{
    kp_span tags = kp_json_get(kp_json_get(cell->json, "metadata"), "tags"), value;
    for (size_t cursor = 0; kp_json_next(tags, &cursor, NULL, &value);)
        if (kp_json_is(value, tag))
            return true;
    return false;
}

static bool parse_cell(kp_span json, size_t number, nb_cell *cell, nb_error *error)
{
    kp_span found[3];
    kp_json_pick(json, (const char *const[]){"cell_type", "source", "id"}, 3, found);
    if (kp_json_type_of(found[0]) != KP_JSON_STRING)
        return nb_fail(error, "Cell %zu of the notebook has no \"cell_type\".", number);
    *cell = (nb_cell){.json = json, .is_code = kp_json_is(found[0], "code")};
    /* Code that stands under another name must not pass for text or for an empty cell. */
    if (!cell->is_code && !kp_json_is(found[0], "markdown") && !kp_json_is(found[0], "raw") &&
        kp_json_get(json, "outputs").size)
        return nb_fail(
            error, "Cell %zu of the notebook has outputs, but its \"cell_type\" is not \"code\".",
            number);
    kp_buffer_auto source = {0};
    if (found[1].size ? !nb_text_read(found[1], &source) : cell->is_code)
        return nb_fail(error,
                       "The \"source\" of cell %zu of the notebook must be a string or a list of "
                       "strings.",
                       number);
    if (source.status)
        return nb_fail(error, "Cell %zu cannot be read: %s.", number,
                       kp_status_text(source.status));
    nb_cell_facts *facts = &cell->facts;
    facts->runs = cell->is_code &&
                  strspn(kp_buffer_span(&source).data, " \t\r\n\f\v") < source.size &&
                  !nb_cell_has_tag(cell, "skip-execution");
    facts->may_raise = nb_cell_has_tag(cell, "raises-exception");
    if (!kp_json_read_name(found[2], facts->id, sizeof facts->id) ||
        facts->id[strspn(facts->id, ID_CHARACTERS)])
        facts->id[0] = '\0';
    return true;
}

bool nb_cell_insert(nb_notebook *notebook, size_t index, kp_span json, nb_error *error)
{
    if (notebook->count == NB_MAX_CELLS)
        return nb_fail(error, "A notebook may have at most %d cells.", NB_MAX_CELLS);
    nb_cell cell;
    if (!parse_cell(json, index + 1, &cell, error))
        return false;
    if (notebook->count == notebook->capacity) {
        size_t capacity = 2 * notebook->capacity + 16;
        nb_cell *cells = reallocarray(notebook->cells, capacity, sizeof *cells);
        if (!cells)
            return nb_fail(error, "There is no memory for the notebook.");
        notebook->cells = cells;
        notebook->capacity = capacity;
    }
    nb_cell *place = notebook->cells + index;
    memmove(place + 1, place, (notebook->count++ - index) * sizeof *place);
    *place = cell;
    return true;
}

void nb_cell_remove(nb_notebook *notebook, size_t index)
{
    nb_cell *cell = notebook->cells + index;
    kp_buffer_release(&cell->owned);
    kp_buffer_release(&cell->outputs);
    kp_buffer_release(&cell->shown);
    memmove(cell, cell + 1, (--notebook->count - index) * sizeof *cell);
}

static int compare_ids(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void leave(void *id)
{
    (void)id;
}

/* False if another cell has the id. */
static bool claim(nb_notebook *notebook, void **taken, const char *id)
{
    const char **holder = tsearch(id, taken, compare_ids);
    if (!holder)
        notebook->status = KP_NO_MEMORY;
    return !holder || *holder == id;
}

/* New ids are counted, not drawn, so that two runs of one notebook differ only in their outputs. */
void nb_cells_identify(nb_notebook *notebook)
{
    if (notebook->minor < NB_MINOR_WITH_IDS)
        return;
    void *taken = NULL;
    for (size_t i = 0; i < notebook->count; i++) {
        char *id = notebook->cells[i].facts.id;
        if (*id && !claim(notebook, &taken, id))
            *id = '\0';
    }
    for (size_t i = 0, serial = 0; i < notebook->count; i++) {
        char *id = notebook->cells[i].facts.id;
        for (bool claimed = *id; !claimed; claimed = claim(notebook, &taken, id))
            (void)snprintf(id, NB_NAME_SIZE, "cell-%zu", ++serial); /* It fits. */
    }
    tdestroy(taken, leave);
}
