#include "kernelproto/message.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/rawjson.h"

enum { HEADER, PARENT, METADATA, CONTENT, JSON_PARTS };
enum { ID, TYPE, SESSION, SUBSHELL, NAMES };

static const char *const channel_names[KP_CHANNELS] = {"shell", "iopub", "stdin", "control", "hb"};

const char *kp_channel_name(kp_channel channel)
{
    assert(channel < KP_CHANNELS);
    return channel_names[channel];
}

bool kp_channel_parse(kp_span name, kp_channel *out)
{
    for (kp_channel channel = KP_SHELL; channel < KP_CHANNELS; channel++) {
        if (kp_span_is(name, channel_names[channel])) {
            *out = channel;
            return true;
        }
    }
    return false;
}

/* A message on its way in. It allocates only for a part that needs repair. */
typedef struct {
    kp_span json[JSON_PARTS];
    kp_buffer repaired[JSON_PARTS];
    char self[NAMES][KP_MAX_NAME_BYTES + 1], parent[NAMES][KP_MAX_NAME_BYTES + 1];
} intake;

static kp_status take_part(intake *in, size_t part, kp_span text)
{
    bool is_header = part == HEADER || part == PARENT;
    if (is_header && text.size > KP_MAX_HEADER_BYTES)
        return KP_TOO_LARGE;
    text = kp_json_trim(text);
    if (!text.size || kp_span_is(text, "null"))
        text = KP_SPAN("{}");
    if (kp_json_type_of(text) != KP_JSON_OBJECT)
        return KP_BAD_JSON;
    bool strict = false;
    kp_status status = kp_json_check(text, &strict);
    if (!status && !strict) {
        in->repaired[part].limit = is_header ? KP_MAX_HEADER_BYTES : KP_BUFFER_DEFAULT_LIMIT;
        status = kp_json_repair(&in->repaired[part], text);
        text = kp_buffer_span(&in->repaired[part]);
    }
    in->json[part] = text;
    return status;
}

/* False if a name is there but unusable. Such a name is left empty. */
static bool read_names(kp_span header, char names[NAMES][KP_MAX_NAME_BYTES + 1])
{
    static const char *const members[NAMES] = {"msg_id", "msg_type", "session", "subshell_id"};
    kp_span values[NAMES];
    kp_json_pick(header, members, NAMES, values);
    bool usable = true;
    for (size_t i = 0; i < NAMES; i++)
        if (!kp_json_read_name(values[i], names[i], sizeof names[i]) && values[i].size &&
            kp_json_type_of(values[i]) != KP_JSON_NULL)
            usable = false;
    return usable;
}

static kp_status take_parts(intake *in, const kp_parts *parts)
{
    const kp_span given[] = {parts->header, parts->parent, parts->metadata, parts->content};
    for (size_t part = 0; part < JSON_PARTS; part++) {
        kp_status status = take_part(in, part, given[part]);
        if (status)
            return status;
    }
    if (!read_names(in->json[HEADER], in->self) || !in->self[ID][0] || !in->self[TYPE][0])
        return KP_BAD_HEADER;
    /* The parent is only an echo: one with unusable names matches no request. */
    (void)read_names(in->json[PARENT], in->parent);
    return KP_OK;
}

static kp_span place(char **next, kp_span bytes)
{
    kp_span placed = {*next, bytes.size};
    if (bytes.size)
        *next = mempcpy(*next, bytes.data, bytes.size);
    return placed;
}

static kp_names place_names(char **next, char names[NAMES][KP_MAX_NAME_BYTES + 1])
{
    const char *placed[NAMES];
    for (size_t i = 0; i < NAMES; i++)
        placed[i] = place(next, (kp_span){names[i], strlen(names[i]) + 1}).data;
    return (kp_names){placed[ID], placed[TYPE], placed[SESSION], placed[SUBSHELL]};
}

/* One allocation: the struct, the spans of the buffers, the names, and then all the bytes. */
static kp_status assemble(intake *in, kp_channel channel, const kp_parts *parts, kp_message **out)
{
    size_t size = 0, overhead = sizeof(kp_message) + parts->buffer_count * sizeof(kp_span);
    for (size_t i = 0; i < NAMES; i++)
        overhead += strlen(in->self[i]) + strlen(in->parent[i]) + 2;
    for (size_t part = 0; part < JSON_PARTS; part++)
        size += in->json[part].size;
    for (size_t i = 0; i < parts->buffer_count; i++)
        if (__builtin_add_overflow(size, parts->buffers[i].size, &size) || size > SIZE_MAX / 2)
            return KP_TOO_LARGE;
    kp_message *message = malloc(overhead + size);
    if (!message)
        return KP_NO_MEMORY;
    kp_span *buffers = (kp_span *)(message + 1);
    char *next = (char *)(buffers + parts->buffer_count);
    *message = (kp_message){.channel = channel, .size = size, .references = 1};
    message->self = place_names(&next, in->self);
    message->parent = place_names(&next, in->parent);
    message->parts.header = place(&next, in->json[HEADER]);
    message->parts.parent = place(&next, in->json[PARENT]);
    message->parts.metadata = place(&next, in->json[METADATA]);
    message->parts.content = place(&next, in->json[CONTENT]);
    for (size_t i = 0; i < parts->buffer_count; i++)
        buffers[i] = place(&next, parts->buffers[i]);
    message->parts.buffers = buffers;
    message->parts.buffer_count = parts->buffer_count;
    *out = message;
    return KP_OK;
}

kp_status kp_message_new(kp_channel channel, const kp_parts *parts, kp_message **out)
{
    if (channel >= KP_CHANNELS)
        return KP_BAD_CHANNEL;
    if (parts->buffer_count > KP_MAX_BUFFERS)
        return KP_TOO_LARGE;
    intake in;
    memset(in.repaired, 0, sizeof in.repaired);
    kp_status status = take_parts(&in, parts);
    if (!status)
        status = assemble(&in, channel, parts, out);
    for (size_t part = 0; part < JSON_PARTS; part++)
        kp_buffer_release(&in.repaired[part]);
    return status;
}

kp_message *kp_message_hold(kp_message *message)
{
    if (message)
        message->references++;
    return message;
}

void kp_message_release(kp_message **message_p)
{
    if (*message_p && --(*message_p)->references == 0)
        free(*message_p);
    *message_p = NULL;
}

bool kp_message_is(const kp_message *message, const char *type)
{
    return strcmp(message->self.type, type) == 0;
}

bool kp_message_is_status(const kp_message *message, const char *state)
{
    return kp_message_is(message, "status") &&
           kp_json_is(kp_json_get(message->parts.content, "execution_state"), state);
}
