/* Reading and changing the members of raw JSON objects. */
#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

bool nb_text_read(kp_span value, kp_buffer *out)
{
    if (kp_json_type_of(value) != KP_JSON_ARRAY)
        return kp_json_read_string(out, value);
    kp_span line;
    for (size_t cursor = 0; kp_json_next(value, &cursor, NULL, &line);)
        if (!kp_json_read_string(out, line))
            return false;
    return true;
}

void nb_members_write(kp_span object, const char *const *except, kp_buffer *out)
{
    if (kp_json_type_of(object) != KP_JSON_OBJECT)
        return;
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(object, &cursor, &name, &value);) {
        const char *const *excepted = except;
        while (*excepted && !kp_json_is(name, *excepted))
            excepted++;
        if (*excepted)
            continue;
        kp_buffer_add(out, name);
        kp_buffer_add_text(out, ":");
        kp_json_write_line(out, value);
        kp_buffer_add_text(out, ",");
    }
}

/* Whatever is no object counts as an empty one. */
static void set_member(kp_buffer *object, const char *name, const kp_buffer *value)
{
    kp_buffer changed = {.status = object->status ? object->status : value->status};
    kp_buffer_add_text(&changed, "{");
    nb_members_write(kp_buffer_span(object), (const char *const[]){name, NULL}, &changed);
    kp_buffer_format(&changed, "\"%s\":", name);
    kp_json_write_line(&changed, kp_buffer_span(value));
    kp_buffer_add_text(&changed, "}");
    kp_buffer_release(object);
    *object = changed;
}

void nb_metadata_set(nb_notebook *notebook, const char *group, const char *name,
                     const kp_buffer *value)
{
    kp_buffer_auto object = {0};
    kp_buffer_add(&object, kp_json_get(kp_buffer_span(&notebook->metadata), group));
    set_member(&object, name, value);
    set_member(&notebook->metadata, group, &object);
}
