/* From a notebook's JSON to the bytes of a file, laid out as nbformat writes them. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "kernelproto/rawjson.h"
#include "notebooks/notebook.h"

/* What lies deeper stays on one line. */
#define MAX_INDENT 32

/* What a value is to the format. The elements of an array have the array's role. */
typedef enum { OTHER, NOTEBOOK, CELL, OUTPUT, ATTACHMENTS, BUNDLE, LINES } role;

typedef struct {
    kp_span name, value;
} member;

static role role_of(role parent, kp_span name)
{
    static const struct {
        const char *name;
        role parent, child;
    } roles[] = {
        {"cells", NOTEBOOK, CELL},        {"source", CELL, LINES},
        {"outputs", CELL, OUTPUT},        {"attachments", CELL, ATTACHMENTS},
        {"text", OUTPUT, LINES},          {"data", OUTPUT, BUNDLE},
        {"image/svg+xml", BUNDLE, LINES}, {"application/javascript", BUNDLE, LINES},
    };
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (roles[i].parent == parent && kp_json_is(name, roles[i].name))
            return roles[i].child;
    if (parent == BUNDLE && kp_span_is(kp_span_slice(kp_json_inside(name), 0, 5), "text/"))
        return LINES;
    return parent == ATTACHMENTS ? BUNDLE : OTHER;
}

/* Members of one name keep their order, since the last one counts. */
static int compare_members(const void *left, const void *right)
{
    kp_span a = kp_json_inside(((const member *)left)->name);
    kp_span b = kp_json_inside(((const member *)right)->name);
    int order = memcmp(a.data, b.data, MIN(a.size, b.size));
    if (order)
        return order;
    return (a.size != b.size ? a.size < b.size : a.data < b.data) ? -1 : 1;
}

static void start_item(size_t index, int indent, kp_buffer *out)
{
    kp_buffer_format(out, "%s\n%*s", index ? "," : "", indent + 1, "");
}

static void end_items(size_t count, int indent, char closer, kp_buffer *out)
{
    kp_buffer_format(out, "%s%*s%c", count ? "\n" : "", count ? indent : 0, "", closer);
}

static void write_text(kp_span value, bool as_lines, int indent, kp_buffer *out)
{
    kp_buffer_auto text = {0};
    kp_json_read_string(&text, value);
    kp_buffer_fail(out, text.status);
    kp_span rest = kp_buffer_span(&text), line;
    if (!as_lines) {
        kp_json_write_string(out, rest);
        return;
    }
    kp_buffer_add_text(out, "[");
    size_t count = 0;
    for (; rest.size; count++) {
        const char *end = memchr(rest.data, '\n', rest.size);
        kp_span_take(&rest, end ? (size_t)(end + 1 - rest.data) : rest.size, &line);
        start_item(count, indent, out);
        kp_json_write_string(out, line);
    }
    end_items(count, indent, ']', out);
}

static void write_value(kp_span value, role part, int indent, kp_buffer *out);

static void write_array(kp_span array, role part, int indent, kp_buffer *out)
{
    kp_buffer_add_text(out, "[");
    size_t count = 0;
    kp_span element;
    for (size_t cursor = 0; kp_json_next(array, &cursor, NULL, &element); count++) {
        start_item(count, indent, out);
        write_value(element, part == LINES ? OTHER : part, indent + 1, out);
    }
    end_items(count, indent, ']', out);
}

static void write_object(kp_span object, role part, int indent, kp_buffer *out)
{
    kp_buffer_auto list = {0};
    member next;
    for (size_t cursor = 0; kp_json_next(object, &cursor, &next.name, &next.value);)
        kp_buffer_add(&list, (kp_span){(const char *)&next, sizeof next});
    kp_buffer_fail(out, list.status);
    member *members = (member *)list.data;
    size_t count = list.size / sizeof next;
    if (count)
        qsort(members, count, sizeof next, compare_members);
    kp_buffer_add_text(out, "{");
    for (size_t i = 0; i < count; i++) {
        start_item(i, indent, out);
        write_text(members[i].name, false, indent, out);
        kp_buffer_add_text(out, ": ");
        write_value(members[i].value, role_of(part, members[i].name), indent + 1, out);
    }
    end_items(count, indent, '}', out);
}

static void write_value(kp_span value, role part, int indent, kp_buffer *out)
{
    kp_json_type type = indent < MAX_INDENT ? kp_json_type_of(value) : KP_JSON_INVALID;
    if (type == KP_JSON_OBJECT)
        write_object(value, part, indent, out);
    else if (type == KP_JSON_ARRAY)
        write_array(value, part, indent, out);
    else if (type == KP_JSON_STRING)
        write_text(value, part == LINES, indent, out);
    else
        kp_json_write_line(out, value);
}

void nb_file_write(kp_span notebook, kp_buffer *out)
{
    write_value(notebook, NOTEBOOK, 0, out);
    kp_buffer_add_text(out, "\n");
}
