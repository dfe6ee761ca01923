/* The first line is a message's type, or a MIME type. The rest is the content, and after a NUL a
 * buffer, or else the text to display. What the filter gives is strict JSON and shows only inert
 * HTML, and what the adapter gives has no buffers. */
#include "gateway/output/adapter.h"
#include "gateway/output/filter.h"
#include "gateway/output/html.h"
#include "tests/fuzz/kernelproto/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static kp_message *make(kp_span type, kp_span rest)
{
    kp_buffer_auto header = {0}, content = {0};
    bool is_mime_type = memchr(type.data, '/', type.size);
    kp_buffer_add_text(&header, "{\"msg_id\":\"a\",\"msg_type\":");
    kp_json_write_string(&header, is_mime_type ? KP_SPAN("display_data") : type);
    kp_buffer_add_text(&header, "}");
    if (is_mime_type) {
        kp_buffer_add_text(&content, "{\"data\":{");
        kp_json_write_string(&content, type);
        kp_buffer_add_text(&content, ":");
        kp_json_write_string(&content, rest);
        kp_buffer_add_text(&content, "}}");
    } else {
        kp_buffer_add(&content, take_until(&rest, '\0'));
    }
    kp_parts parts = {kp_buffer_span(&header), .content = kp_buffer_span(&content),
                      .buffers = &rest, .buffer_count = !is_mime_type && rest.size};
    kp_message *message = NULL;
    return kp_message_new(KP_IOPUB, &parts, &message) ? NULL : message;
}

static void require_inert(const kp_message *message)
{
    kp_span bundle = kp_json_get(message->parts.content, "data");
    kp_buffer_auto html = {0};
    assert(!kp_json_get(bundle, "application/javascript").size);
    /* With time in hand, so that the answer does not depend on the machine's speed. */
    gw_budget budget = {.cpu_ns = -(int64_t)100 * GW_BUDGET_BASE_NS};
    if (kp_json_read_string(&html, kp_json_get(bundle, "text/html")))
        assert(gw_html_is_inert(kp_buffer_span(&html), &budget));
}

static bool take(void *context, kp_message *message)
{
    (void)context;
    assert(!message->parts.buffer_count);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span rest = {(const char *)data, size}, type = take_until(&rest, '\n');
    kp_message_auto *message = make(type, rest);
    if (!message)
        return 0;
    gw_output_hints hints = {0};
    gw_adapter adapter = {.enabled = true};
    /* The second time, the hints and the adapter know the message. */
    for (int round = 0; round < 2; round++) {
        kp_message_auto *filtered = gw_output_filter(message, &hints, 0);
        /* The filter falls back on this note if it writes what is not JSON. */
        const char note[] = "too large to check";
        assert(memmem(data, size, "too large", strlen("too large")) ||
               !memmem(filtered->parts.content.data, filtered->parts.content.size, note,
                       strlen(note)));
        if (kp_message_is(filtered, "display_data"))
            require_inert(filtered);
        assert(gw_adapter_send(&adapter, filtered, &(gw_sink){take, NULL}));
    }
    kp_message_auto *unmarked = gw_output_unmark(message);
    assert(unmarked->size <= message->size);
    gw_adapter_release(&adapter);
    gw_output_hints_release(&hints);
    return 0;
}
