#include "gateway/output/edit.h"

#include <assert.h>
#include <string.h>

void gw_edit_release(gw_edit *edit)
{
    kp_buffer_release(&edit->out);
}

kp_buffer *gw_edit_replace(gw_edit *edit, kp_span part)
{
    size_t start = (size_t)(part.data - edit->source.data);
    assert(start >= edit->done && start + part.size <= edit->source.size);
    kp_buffer_add(&edit->out, kp_span_slice(edit->source, edit->done, start));
    edit->done = start + part.size;
    edit->changed = true;
    return &edit->out;
}

void gw_edit_set_text(gw_edit *edit, kp_span value, kp_span text)
{
    kp_json_write_string(gw_edit_replace(edit, value), text);
}

kp_span gw_edit_finish(gw_edit *edit)
{
    if (!edit->changed)
        return edit->source;
    return kp_buffer_span(
        gw_edit_replace(edit, (kp_span){edit->source.data + edit->source.size, 0}));
}

gw_members gw_members_of(gw_edit *edit, kp_span container)
{
    return (gw_members){.edit = edit, .container = container};
}

static size_t start_of_current(const gw_members *members)
{
    kp_span first = members->name.size ? members->name : members->value;
    return (size_t)(first.data - members->container.data);
}

bool gw_members_next(gw_members *members)
{
    if (++members->edit->visited > GW_EDIT_MAX_MEMBERS) {
        members->edit->changed = true;
        kp_buffer_fail(&members->edit->out, KP_TOO_LARGE);
    }
    if (members->edit->out.status)
        return false;
    members->keeps_earlier |= members->keeps_current;
    members->previous = members->cursor;
    members->keeps_current =
        kp_json_next(members->container, &members->cursor, &members->name, &members->value);
    /* A member that has become the first loses the comma before it. */
    if (members->keeps_current && members->previous && !members->keeps_earlier)
        gw_edit_replace(members->edit, kp_span_slice(members->container, members->previous,
                                                     start_of_current(members)));
    return members->keeps_current;
}

bool gw_members_at(const gw_members *members, const char *name)
{
    return kp_json_is(members->name, name);
}

void gw_members_remove(gw_members *members)
{
    size_t start = members->keeps_earlier ? members->previous : start_of_current(members);
    gw_edit_replace(members->edit, kp_span_slice(members->container, start, members->cursor));
    members->keeps_current = false;
}

kp_buffer *gw_members_add(gw_members *members, const char *name)
{
    kp_span closing_brace = {members->container.data + members->container.size - 1, 0};
    kp_buffer *out = gw_edit_replace(members->edit, closing_brace);
    kp_buffer_format(out, "%s\"%s\":", members->keeps_earlier ? "," : "", name);
    members->keeps_earlier = true;
    return out;
}

bool gw_json_next_string(kp_span json, size_t *cursor, kp_span *string)
{
    const char *quote =
        *cursor < json.size ? memchr(json.data + *cursor, '"', json.size - *cursor) : NULL;
    if (!quote)
        return false;
    size_t start = (size_t)(quote - json.data), end = start + 1;
    while (end < json.size && json.data[end] != '"')
        end += json.data[end] == '\\' ? 2 : 1;
    *cursor = end + 1;
    *string = kp_span_slice(json, start, *cursor);
    return true;
}
