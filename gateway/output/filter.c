#include "gateway/output/filter.h"

#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/output/allowlist.h"
#include "gateway/output/pass.h"

#define UNCHECKED                                                                                  \
    "{\"status\":\"ok\",\"metadata\":{},\"data\":{\"text/plain\":"                                 \
    "\"[cellgate: this output is too large to check for scripts]\"}}"

void gw_output_hints_release(gw_output_hints *hints)
{
    json_decref(hints->html_widgets);
    kp_buffer_release(&hints->plotly);
    kp_buffer_release(&hints->bokeh);
    kp_buffer_release(&hints->bokeh_root);
    *hints = (gw_output_hints){0};
}

/* Frontends show these as text, whatever they hold. */
static bool is_plain(const kp_message *message)
{
    static const char *const types[] = {"status", "stream", "execute_input", "error"};
    for (size_t i = 0; message->channel == KP_IOPUB && i < sizeof types / sizeof *types; i++)
        if (kp_message_is(message, types[i]))
            return true;
    return false;
}

static bool is_comm(const kp_message *message)
{
    return message->channel == KP_IOPUB && !strncmp(message->self.type, "comm_", strlen("comm_"));
}

/* They become entries of the Help menu. */
static void filter_help_links(gw_pass *pass, kp_span links)
{
    for (gw_members each = gw_members_of(&pass->edit, links); gw_members_next(&each);) {
        kp_buffer_auto url = {0};
        if (!kp_json_read_string(&url, kp_json_get(each.value, "url")) ||
            !gw_allows_url(kp_buffer_span(&url)))
            gw_members_remove(&each);
    }
}

/* The type is not asked: clients rename the types of older protocols, and read a payload from any
 * reply. `body` is the debugger's. */
static void filter_content(gw_pass *pass)
{
    for (gw_members each = gw_members_of(&pass->edit, pass->edit.source); gw_members_next(&each);) {
        if (gw_members_at(&each, "data"))
            gw_filter_bundle(pass, each.value);
        else if (gw_members_at(&each, "payload") || gw_members_at(&each, "user_expressions") ||
                 gw_members_at(&each, "user_variables"))
            gw_filter_outputs(pass, each.value);
        else if (gw_members_at(&each, "body"))
            gw_filter_output(pass, each.value);
        else if (gw_members_at(&each, "help_links"))
            filter_help_links(pass, each.value);
        else if (gw_members_at(&each, "__proto__"))
            gw_members_remove(&each);
    }
}

static void pay_debt(gw_output_hints *hints, int64_t now_us)
{
    int64_t paid_ns = (now_us - hints->paid_us) * 1000 / GW_OUTPUT_TIME_SHARE;
    hints->debt_ns = paid_ns < hints->debt_ns ? hints->debt_ns - paid_ns : 0;
    hints->paid_us = now_us;
}

kp_message *gw_output_filter(kp_message *message, gw_output_hints *hints, int64_t now_us)
{
    if (is_plain(message))
        return kp_message_hold(message);
    gw_pass pass = {.edit.source = message->parts.content, .hints = hints};
    pay_debt(hints, now_us);
    if (hints->debt_ns > GW_OUTPUT_MAX_DEBT_NS)
        pass.budget.text_bytes = GW_BUDGET_TEXT_BYTES;
    kp_parts parts = message->parts;
    kp_span buffers[KP_MAX_BUFFERS];
    for (size_t i = 0; i < parts.buffer_count; i++)
        buffers[i] = parts.buffers[i];
    if (is_comm(message))
        gw_filter_comm(&pass, message, buffers);
    else
        filter_content(&pass);
    hints->debt_ns += pass.budget.cpu_ns;
    if (!pass.edit.changed &&
        (!parts.buffer_count ||
         !memcmp(buffers, parts.buffers, parts.buffer_count * sizeof *buffers)))
        return kp_message_hold(message);
    parts.content = gw_edit_finish(&pass.edit);
    parts.buffers = buffers;
    kp_message *filtered = NULL;
    if (pass.edit.out.status || kp_message_new(message->channel, &parts, &filtered)) {
        parts = (kp_parts){parts.header, parts.parent, .content = KP_SPAN(UNCHECKED)};
        (void)kp_message_new(message->channel, &parts, &filtered); /* Only memory can fail it. */
    }
    gw_edit_release(&pass.edit);
    return gw_must(filtered);
}

kp_message *gw_output_unmark(kp_message *message)
{
    static const char *const spellings[] = {GW_MARK, "\\u2060"};
    if (!kp_message_is(message, "comm_msg"))
        return kp_message_hold(message);
    kp_parts parts = message->parts;
    gw_edit_auto edit = {.source = parts.content};
    const char *at = parts.content.data, *end = at + parts.content.size;
    while ((at = memchr(at, '<', (size_t)(end - at)))) {
        at++;
        for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
            kp_span mark =
                kp_span_slice((kp_span){at, (size_t)(end - at)}, 0, strlen(spellings[i]));
            if (kp_span_is(mark, spellings[i]))
                gw_edit_replace(&edit, mark);
        }
    }
    parts.content = gw_edit_finish(&edit);
    kp_message *unmarked = NULL;
    if (!edit.changed || edit.out.status || kp_message_new(message->channel, &parts, &unmarked))
        return kp_message_hold(message);
    return unmarked;
}
