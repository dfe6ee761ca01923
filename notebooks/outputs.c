#include "notebooks/outputs.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/clip.h"
#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

/* What the outputs with one display_id show. It is written over them last, so that an update takes
 * one step however many they are. */
struct nb_display {
    kp_buffer id;
    kp_buffer bundle; /* The members data and metadata, or empty before the first update. */
    size_t users;
};

static int compare_displays(const void *left, const void *right)
{
    return strcmp(kp_buffer_span(&((const nb_display *)left)->id).data,
                  kp_buffer_span(&((const nb_display *)right)->id).data);
}

static void free_display(void *display)
{
    kp_buffer_release(&((nb_display *)display)->id);
    kp_buffer_release(&((nb_display *)display)->bundle);
    free(display);
}

void nb_displays_release(nb_notebook *notebook)
{
    tdestroy(notebook->displays, free_display);
    notebook->displays = NULL;
}

void nb_outputs_clear(nb_notebook *notebook)
{
    for (size_t i = 0; i < notebook->count; i++) {
        nb_cell *cell = &notebook->cells[i];
        cell->replaced = cell->facts.runs;
        cell->execution_count = -1;
        kp_buffer_release(&cell->outputs);
        kp_buffer_release(&cell->shown);
    }
    nb_displays_release(notebook);
    notebook->output_bytes = 0;
}

typedef struct {
    nb_notebook *notebook;
    nb_cell *cell;
} taking;

static void note_display(void *context, size_t index, kp_span id)
{
    nb_notebook *notebook = ((taking *)context)->notebook;
    nb_display *fresh = calloc(1, sizeof *fresh), **found = NULL;
    if (fresh) {
        kp_buffer_add(&fresh->id, id);
        found = fresh->id.status ? NULL : tsearch(fresh, &notebook->displays, compare_displays);
        if (found && *found == fresh)
            notebook->output_bytes += sizeof *fresh + fresh->id.capacity;
        else
            free_display(fresh);
    }
    if (!found) {
        notebook->status = KP_NO_MEMORY;
        return;
    }
    (*found)->users++;
    notebook->output_bytes += (*found)->bundle.size;
    nb_shown shown = {index, *found};
    kp_buffer_add(&((taking *)context)->cell->shown, (kp_span){(const char *)&shown, sizeof shown});
}

static bool shows_error(kp_span outputs)
{
    kp_span output;
    for (size_t cursor = 0; kp_json_next(outputs, &cursor, NULL, &output);)
        if (kp_json_is(kp_json_get(output, "output_type"), "error"))
            return true;
    return false;
}

void nb_outputs_write_with_error(kp_span outputs, kp_span error, kp_buffer *out)
{
    kp_span found[2];
    kp_json_pick(error, (const char *const[]){"ename", "evalue"}, 2, found);
    if (!found[0].size || !found[1].size || shows_error(outputs)) {
        kp_buffer_add(out, outputs);
        return;
    }
    kp_buffer_add(out, kp_span_slice(outputs, 0, outputs.size - 1));
    kp_buffer_add_text(out, outputs.size > strlen("[]") ? ",{" : "{");
    nb_members_write(error, (const char *const[]){"traceback", NULL}, out);
    /* Viewers show only the traceback, so the cause stands there too. */
    kp_buffer_add_text(out, "\"output_type\":\"error\",\"traceback\":[\"");
    kp_buffer_add(out, kp_json_inside(found[0]));
    kp_buffer_add_text(out, ": ");
    kp_buffer_add(out, kp_json_inside(found[1]));
    kp_buffer_add_text(out, "\"]}]");
}

bool nb_outputs_take(nb_notebook *notebook, size_t index, const kp_collector *collector,
                     bool stopped)
{
    assert(index < notebook->count && !notebook->cells[index].outputs.size);
    nb_cell *cell = &notebook->cells[index];
    cell->replaced = true;
    cell->execution_count = kp_collector_progress(collector).execution_count;
    kp_buffer_auto outputs = {0}, error = {0};
    kp_collector_write_outputs(collector, &outputs);
    if (stopped)
        kp_collector_write_error(collector, &error);
    kp_buffer_fail(&cell->outputs, outputs.status ? outputs.status : error.status);
    nb_outputs_write_with_error(kp_buffer_span(&outputs), kp_buffer_span(&error), &cell->outputs);
    size_t size = cell->outputs.size;
    if (cell->outputs.status || notebook->output_bytes + size > NB_MAX_OUTPUT_BYTES) {
        kp_buffer_release(&cell->outputs);
        kp_buffer_format(&cell->outputs,
                         "[{\"output_type\":\"stream\",\"name\":\"stderr\",\"text\":\"" KP_CLIP_NOTE
                         "\\n\"}]",
                         (unsigned long long)size);
        return false;
    }
    notebook->output_bytes += size;
    kp_collector_list_displays(collector, note_display, &(taking){notebook, cell});
    return true;
}

static nb_display *find_display(const nb_notebook *notebook, kp_span id)
{
    kp_buffer_auto text = {0};
    nb_display wanted = {0};
    if (kp_json_read_string(&text, id))
        kp_json_write_string(&wanted.id, kp_buffer_span(&text));
    else
        kp_buffer_add(&wanted.id, id);
    nb_display **found = tfind(&wanted, &notebook->displays, compare_displays);
    kp_buffer_release(&wanted.id);
    return found ? *found : NULL;
}

bool nb_outputs_update(nb_notebook *notebook, const kp_message *message)
{
    if (!notebook->displays ||
        !(kp_message_is(message, "update_display_data") || kp_message_is(message, "display_data") ||
          kp_message_is(message, "execute_result")))
        return true;
    kp_span found[3];
    kp_json_pick(message->parts.content, (const char *const[]){"data", "metadata", "transient"}, 3,
                 found);
    nb_display *display = find_display(notebook, kp_json_get(found[2], "display_id"));
    if (!display || kp_json_type_of(found[0]) != KP_JSON_OBJECT)
        return true;
    kp_buffer bundle = {0};
    kp_buffer_add_text(&bundle, "\"data\":");
    kp_json_write_line(&bundle, found[0]);
    kp_buffer_add_text(&bundle, ",\"metadata\":");
    kp_json_write_line(&bundle,
                       kp_json_type_of(found[1]) == KP_JSON_OBJECT ? found[1] : KP_SPAN("{}"));
    size_t total = notebook->output_bytes - display->bundle.size * display->users +
                   bundle.size * display->users;
    if (bundle.status || total > NB_MAX_OUTPUT_BYTES) {
        kp_buffer_release(&bundle);
        return false;
    }
    notebook->output_bytes = total;
    kp_buffer_release(&display->bundle);
    display->bundle = bundle;
    return true;
}

void nb_outputs_write(const nb_cell *cell, kp_buffer *out)
{
    kp_buffer_fail(out, cell->outputs.status ? cell->outputs.status : cell->shown.status);
    const nb_shown *shown = (const nb_shown *)cell->shown.data;
    size_t next = 0, count = cell->shown.size / sizeof *shown;
    kp_span outputs = kp_buffer_span(&cell->outputs), output;
    kp_buffer_add_text(out, "[");
    for (size_t cursor = 0, index = 0; kp_json_next(outputs, &cursor, NULL, &output); index++) {
        const nb_display *display =
            next < count && shown[next].index == index ? shown[next++].display : NULL;
        kp_buffer_add_text(out, index ? "," : "");
        if (!display || !display->bundle.size) {
            kp_buffer_add(out, output);
            continue;
        }
        kp_buffer_add_text(out, "{");
        nb_members_write(output, (const char *const[]){"data", "metadata", NULL}, out);
        kp_buffer_add(out, kp_buffer_span(&display->bundle));
        kp_buffer_add_text(out, "}");
    }
    kp_buffer_add_text(out, "]");
}
