#include "gateway/session/pager.h"

#include "gateway/base/clock.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"

kp_message *gw_pager_display(const kp_message *reply)
{
    if (reply->channel != KP_SHELL || !kp_message_is(reply, "execute_reply"))
        return NULL;
    kp_buffer_auto text = {0}, plain = {0}, content = {0};
    kp_span payloads = kp_json_get(reply->parts.content, "payload"), payload;
    for (size_t cursor = 0; kp_json_next(payloads, &cursor, NULL, &payload);)
        if (kp_json_is(kp_json_get(payload, "source"), "page")) {
            kp_buffer_add_text(&text, text.size ? "\n" : "");
            kp_json_read_string(&text, kp_json_get(kp_json_get(payload, "data"), "text/plain"));
        }
    if (!text.size)
        return NULL;
    kp_text_strip_escapes(&plain, kp_buffer_span(&text));
    kp_buffer_add_text(&content, "{\"metadata\":{},\"data\":{\"text/plain\":");
    kp_json_write_string(&content, kp_buffer_span(&plain));
    kp_buffer_add_text(&content, "}}");
    kp_message *display = NULL;
    kp_draft draft = {KP_IOPUB,
                      "display_data",
                      reply->self.session,
                      gw_unix_us(),
                      .parent = reply->parts.parent,
                      .content = kp_buffer_span(&content)};
    return kp_message_compose(&draft, &display) == KP_OK ? display : NULL;
}
