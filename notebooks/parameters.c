#include "notebooks/parameters.h"

#include <ctype.h>
#include <string.h>

#include "kernelproto/rawjson.h"
#include "notebooks/assignments.h"
#include "notebooks/document.h"

#define INJECTED_TAG "injected-parameters"
/* Each is searched for in the whole cell. */
#define MAX_CHECKED_NAMES 100

static size_t find_tag(const nb_notebook *notebook, const char *tag)
{
    size_t index = 0;
    while (index < notebook->count && !nb_cell_has_tag(&notebook->cells[index], tag))
        index++;
    return index;
}

static bool continues_name(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_';
}

static bool mentions(const char *code, const char *name)
{
    for (const char *at = code; (at = strstr(at, name)); at++)
        if ((at == code || !continues_name(at[-1])) && !continues_name(at[strlen(name)]))
            return true;
    return false;
}

/* A misspelt name would otherwise leave the default in force without a word. */
static void warn(const nb_notebook *notebook, kp_span parameters, kp_buffer *out)
{
    size_t index = find_tag(notebook, "parameters");
    if (index == notebook->count) {
        kp_json_write_string(out, KP_SPAN("No cell is tagged \"parameters\", so the notebook's own "
                                          "assignments may override those given."));
        return;
    }
    kp_buffer_auto defaults = {0};
    nb_notebook_write_code(notebook, index, &defaults);
    const char *separator = "";
    kp_span key, value;
    for (size_t cursor = 0, count = 0;
         count < MAX_CHECKED_NAMES && kp_json_next(parameters, &cursor, &key, &value); count++) {
        char name[NB_PARAMETER_NAME_SIZE];
        if (!kp_json_read_name(key, name, sizeof name) ||
            mentions(kp_buffer_span(&defaults).data, name))
            continue;
        /* A name that could be assigned needs no escape. */
        kp_buffer_format(out, "%s\"The cell tagged \\\"parameters\\\" does not mention %s.\"",
                         separator, name);
        separator = ",";
    }
}

static bool insert(nb_notebook *notebook, kp_span code, nb_error *error)
{
    kp_buffer_auto json = {0};
    kp_buffer_add_text(&json, "{\"cell_type\":\"code\",\"metadata\":{\"tags\":[\"" INJECTED_TAG
                              "\"]},\"source\":");
    kp_json_write_string(&json, code);
    kp_buffer_add_text(&json, "}");
    if (json.status)
        return nb_fail(error, "There is no memory for the parameters.");
    size_t index = find_tag(notebook, INJECTED_TAG);
    if (index < notebook->count)
        nb_cell_remove(notebook, index);
    else if ((index = find_tag(notebook, "parameters") + 1) > notebook->count)
        index = 0;
    if (!nb_cell_insert(notebook, index, kp_buffer_span(&json), error))
        return false;
    notebook->cells[index].owned = json;
    json = (kp_buffer){0};
    nb_cells_identify(notebook);
    return true;
}

bool nb_parameters_inject(nb_notebook *notebook, kp_span parameters, const char *language,
                          kp_buffer *warnings, nb_error *error)
{
    if (parameters.size > NB_MAX_PARAMETER_BYTES)
        return nb_fail(error, "The parameters are larger than %zu MiB. Upload the data as a file.",
                       NB_MAX_PARAMETER_BYTES >> 20);
    if (!kp_json_next(parameters, &(size_t){0}, NULL, &(kp_span){0})) {
        kp_buffer_add_text(warnings, "[]");
        return true;
    }
    kp_buffer_auto code = {0}, record = {0};
    if (!nb_assignments_write(parameters, language, &code, error) ||
        !insert(notebook, kp_buffer_span(&code), error))
        return false;
    kp_buffer_add(&record, parameters);
    nb_metadata_set(notebook, "papermill", "parameters", &record);
    kp_buffer_add_text(warnings, "[");
    warn(notebook, parameters, warnings);
    kp_buffer_add_text(warnings, "]");
    return true;
}
