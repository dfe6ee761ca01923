/* Image, Audio and Video widgets take their value only as a binary buffer. For a client that gets
 * none, each becomes an HTML widget that shows the same bytes from a data: URL. The kernel's widget
 * stays what it was. */
#include <sodium.h>

#include "gateway/base/memory.h"
#include "gateway/output/adapter_parts.h"
#include "gateway/output/allowlist.h"
#include "gateway/output/frame.h"
#include "gateway/output/text.h"

#define MAX_SETTING_BYTES 64
#define TOO_LARGE "[cellgate: this widget's value was left out. " GW_ADAPTER_CAUSE "]"

static const struct {
    const char *model, *type, *element, *end;
} kinds[] = {
    {"ImageModel", "image", "img", ">"},
    {"AudioModel", "audio", "audio", "></audio>"},
    {"VideoModel", "video", "video", "></video>"},
};
static const char *const texts[] = {"format", "width", "height"};
static const char *const switches[] = {"autoplay", "loop", "controls"};
#define COUNT(list) (sizeof(list) / sizeof *(list))

/* A widget is an object with those settings, its index in `kinds` as "kind", and its bytes as
 * "value". */
static size_t value_bytes(const json_t *widget)
{
    return json_string_length(json_object_get(widget, "value"));
}

static bool read_id(const kp_message *message, char id[KP_MAX_NAME_BYTES + 1])
{
    return kp_json_read_name(kp_json_get(message->parts.content, "comm_id"), id,
                             KP_MAX_NAME_BYTES + 1);
}

static void forget(gw_adapter *adapter, const char *id)
{
    adapter->media_bytes -= value_bytes(json_object_get(adapter->media, id));
    json_object_del(adapter->media, id);
}

void gw_media_forget(gw_adapter *adapter, const kp_message *comm_close)
{
    char id[KP_MAX_NAME_BYTES + 1];
    if (read_id(comm_close, id))
        forget(adapter, id);
}

static void remember(gw_adapter *adapter, const char *id, json_t *widget)
{
    if (!adapter->media)
        adapter->media = gw_must(json_object());
    if (adapter->media_bytes + value_bytes(widget) > GW_ADAPTER_MAX_MEDIA_BYTES)
        json_object_del(widget, "value");
    if (json_object_size(adapter->media) < GW_ADAPTER_MAX_MEDIA_WIDGETS &&
        json_object_set(adapter->media, id, widget) == 0)
        adapter->media_bytes += value_bytes(widget);
}

/* The buffer whose path is ["value"], or NULL. */
static const kp_span *find_value(const kp_message *message, kp_span data)
{
    kp_span paths = kp_json_get(data, "buffer_paths"), path, step;
    for (size_t cursor = 0, i = 0;
         i < message->parts.buffer_count && kp_json_next(paths, &cursor, NULL, &path); i++) {
        size_t inner = 0;
        if (kp_json_next(path, &inner, NULL, &step) && kp_json_is(step, "value") &&
            !kp_json_next(path, &inner, NULL, &step))
            return &message->parts.buffers[i];
    }
    return NULL;
}

static bool is_picture(kp_span bytes)
{
    return gw_text_starts_with(bytes, "\x89PNG") || gw_text_starts_with(bytes, "\xFF\xD8\xFF") ||
           gw_text_starts_with(bytes, "GIF8");
}

/* A new reference, or NULL for a widget of another kind. The client may have got a widget from an
 * earlier run of the gateway, and then only the value tells what it is. */
static json_t *find_widget(const gw_adapter *adapter, const char *id, kp_span state,
                           const kp_span *value)
{
    kp_span model = kp_json_get(state, "_model_name");
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (kp_json_is(model, kinds[i].model) &&
            kp_json_is(kp_json_get(state, "_model_module"), "@jupyter-widgets/controls"))
            return gw_must(json_pack("{si}", "kind", (int)i));
    json_t *known = json_object_get(adapter->media, id);
    if (model.size || (!known && !(value && is_picture(*value))))
        return NULL;
    return known ? json_incref(known) : gw_must(json_pack("{si ss}", "kind", 0, "format", "png"));
}

/* Returns whether the state has any. */
static bool read_settings(json_t *widget, kp_span state)
{
    bool found = false;
    for (size_t i = 0; i < COUNT(texts); i++) {
        char text[MAX_SETTING_BYTES + 1];
        if (kp_json_read_name(kp_json_get(state, texts[i]), text, sizeof text))
            found |= json_object_set_new(widget, texts[i], json_string(text)) == 0;
    }
    for (size_t i = 0; i < COUNT(switches); i++) {
        kp_span value = kp_json_get(state, switches[i]);
        if (value.size)
            found |=
                json_object_set_new(widget, switches[i], json_boolean(kp_json_is_true(value))) == 0;
    }
    return found;
}

static kp_span text_of(const json_t *widget, const char *name)
{
    const json_t *text = json_object_get(widget, name);
    return text ? (kp_span){json_string_value(text), json_string_length(text)} : KP_SPAN("");
}

static void write_source(const json_t *widget, const char *type, kp_buffer *out)
{
    kp_span format = text_of(widget, "format"), value = text_of(widget, "value");
    if (kp_span_is(format, "url")) {
        gw_attribute_write(gw_allows_url(value) ? value : KP_SPAN(""), out);
        return;
    }
    kp_buffer_format(out, "data:%s/", type);
    gw_attribute_write(format, out);
    kp_buffer_add_text(out, ";base64,");
    size_t room = sodium_base64_ENCODED_LEN(value.size, sodium_base64_VARIANT_ORIGINAL);
    if (!kp_buffer_reserve(out, room))
        return;
    sodium_bin2base64(out->data + out->size, room, (const unsigned char *)value.data, value.size,
                      sodium_base64_VARIANT_ORIGINAL);
    out->size += room - 1;
}

static void write_html(const json_t *widget, kp_buffer *out)
{
    size_t kind = (size_t)json_integer_value(json_object_get(widget, "kind"));
    kp_buffer_auto html = {0};
    kp_buffer_format(&html, "<%s style=\"display:block;max-width:100%%\" src=\"",
                     kinds[kind].element);
    write_source(widget, kinds[kind].type, &html);
    kp_buffer_add_text(&html, "\"");
    for (size_t i = 1; i < COUNT(texts); i++) {
        if (!text_of(widget, texts[i]).size)
            continue;
        kp_buffer_format(&html, " %s=\"", texts[i]);
        gw_attribute_write(text_of(widget, texts[i]), &html);
        kp_buffer_add_text(&html, "\"");
    }
    for (size_t i = 0; i < COUNT(switches); i++)
        if (json_is_true(json_object_get(widget, switches[i])))
            kp_buffer_format(&html, " %s", switches[i]);
    kp_buffer_add_text(&html, kinds[kind].end);
    kp_buffer_fail(out, html.status);
    kp_json_write_string(out, kp_buffer_span(&html));
}

bool gw_media_convert(gw_adapter *adapter, const kp_message *message, kp_span data,
                      gw_members *state)
{
    char id[KP_MAX_NAME_BYTES + 1];
    const kp_span *value = find_value(message, data);
    json_auto_t *widget =
        read_id(message, id) ? find_widget(adapter, id, state->container, value) : NULL;
    if (!widget)
        return false;
    forget(adapter, id);
    bool changed = read_settings(widget, state->container) || value;
    bool too_large = value && value->size > GW_ADAPTER_MAX_VALUE_BYTES;
    if (too_large)
        json_object_del(widget, "value");
    else if (value)
        json_object_set_new(widget, "value", json_stringn_nocheck(value->data, value->size));
    while (gw_members_next(state)) {
        if (gw_members_at(state, "_model_name"))
            gw_edit_set_text(state->edit, state->value, KP_SPAN("HTMLModel"));
        else if (gw_members_at(state, "_view_name"))
            gw_edit_set_text(state->edit, state->value, KP_SPAN("HTMLView"));
    }
    if (too_large)
        kp_json_write_string(gw_members_add(state, "value"), KP_SPAN(TOO_LARGE));
    else if (changed && json_object_get(widget, "value"))
        write_html(widget, gw_members_add(state, "value"));
    remember(adapter, id, widget);
    return value;
}
