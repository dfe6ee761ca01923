#include "gateway/output/adapter.h"

#include <stdio.h>

#include "gateway/base/clock.h"
#include "gateway/output/adapter_parts.h"
#include "gateway/output/text.h"

#define NO_BUFFERS                                                                                 \
    "[cellgate: the binary data of a widget or comm was left out, because Jupyter Server takes "   \
    "none from a gateway. The cellgate kernelspec has no such limit.]"

bool gw_adapter_is_needed(const char *user_agent, bool offers_v1)
{
    return !offers_v1 && gw_text_starts_with(kp_span_of(user_agent), "Tornado/");
}

void gw_adapter_release(gw_adapter *adapter)
{
    json_decref(adapter->media);
    *adapter = (gw_adapter){0};
}

bool gw_sink_publish(const gw_sink *sink, const kp_message *cause, const char *type,
                     const kp_buffer *content)
{
    const kp_draft draft = {.channel = KP_IOPUB,
                            .type = type,
                            .session = cause->self.session,
                            .unix_us = gw_unix_us(),
                            .parent = cause->parts.parent,
                            .content = kp_buffer_span(content)};
    kp_message_auto *message = NULL;
    return !content->status && !kp_message_compose(&draft, &message) &&
           sink->take(sink->context, message);
}

bool gw_sink_note(const gw_sink *sink, const kp_message *cause, const char *line)
{
    kp_buffer_auto text = {0}, content = {0};
    kp_buffer_format(&text, "%s\n", line);
    kp_buffer_add_text(&content, "{\"name\":\"stderr\",\"text\":");
    kp_json_write_string(&content, kp_buffer_span(&text));
    kp_buffer_add_text(&content, "}");
    return gw_sink_publish(sink, cause, "stream", &content);
}

/* The answer to a frontend that asks for all widgets at once. When that comm closes instead, the
 * frontend asks each widget for its state, and each answer has the size limit to itself. */
static bool refuse_all_states(const kp_message *message, const gw_sink *sink)
{
    char id[KP_MAX_NAME_BYTES + 1];
    (void)kp_json_read_name(kp_json_get(message->parts.content, "comm_id"), id, sizeof id); /* "" */
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, "{\"data\":{},\"comm_id\":");
    kp_json_write_string(&content, kp_span_of(id));
    kp_buffer_add_text(&content, "}");
    return gw_sink_publish(sink, message, "comm_close", &content);
}

/* Returns how many of the buffers were delivered in the state. */
static size_t rewrite_comm(gw_adapter *adapter, const kp_message *message, kp_span data,
                           gw_edit *edit)
{
    kp_span state = kp_json_get(data, "state");
    size_t delivered = 0;
    for (gw_members each = gw_members_of(edit, data); gw_members_next(&each);) {
        if (each.value.data == state.data && kp_json_type_of(state) == KP_JSON_OBJECT) {
            gw_members members = gw_members_of(edit, state);
            delivered = gw_media_convert(adapter, message, data, &members);
        } else if (message->parts.buffer_count && gw_members_at(&each, "buffer_paths")) {
            kp_buffer_add_text(gw_edit_replace(edit, each.value), "[]");
        }
    }
    return delivered;
}

static bool note_missing_buffers(gw_adapter *adapter, const kp_message *message,
                                 const gw_sink *sink)
{
    if (!strcmp(adapter->noted, message->parent.id))
        return true;
    snprintf(adapter->noted, sizeof adapter->noted, "%s", message->parent.id);
    return gw_sink_note(sink, message, NO_BUFFERS);
}

static bool send_text(kp_message *message, const gw_sink *sink)
{
    return message->size > GW_ADAPTER_MAX_BYTES ? gw_oversize_send(message, sink)
                                                : sink->take(sink->context, message);
}

bool gw_adapter_send(gw_adapter *adapter, kp_message *message, const gw_sink *sink)
{
    if (!adapter->enabled)
        return sink->take(sink->context, message);
    kp_parts parts = message->parts;
    gw_edit_auto edit = {.source = parts.content};
    size_t delivered = 0;
    if (kp_message_is(message, "comm_close")) {
        gw_media_forget(adapter, message);
    } else if (kp_message_is(message, "comm_open") || kp_message_is(message, "comm_msg")) {
        kp_span data = kp_json_get(parts.content, "data");
        if ((parts.buffer_count || message->size > GW_ADAPTER_MAX_BYTES) &&
            kp_json_is(kp_json_get(data, "method"), "update_states"))
            return refuse_all_states(message, sink);
        delivered = rewrite_comm(adapter, message, data, &edit);
    }
    if (!edit.changed && !parts.buffer_count)
        return send_text(message, sink);
    if (delivered < parts.buffer_count && !note_missing_buffers(adapter, message, sink))
        return false;
    parts.content = gw_edit_finish(&edit);
    parts.buffer_count = 0;
    kp_message_auto *text = NULL;
    return !edit.out.status && !kp_message_new(message->channel, &parts, &text) &&
           send_text(text, sink);
}
