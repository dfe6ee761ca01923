/* Three bytes of limits, and then a message a line: a digit for its type, and its content. */
#include "kernelproto/collector.h"
#include "tests/fuzz/kernelproto/require.h"

static void add_line(kp_collector *collector, kp_span line)
{
    static const char *const types[] = {"execute_reply",       "stream",         "display_data",
                                        "update_display_data", "execute_result", "error",
                                        "clear_output",        "status"};
    size_t type = (unsigned char)line.data[0] % 8;
    kp_draft draft = {.channel = type ? KP_IOPUB : KP_SHELL,
                      .type = types[type],
                      .content = kp_span_slice(line, 1, line.size)};
    kp_message_auto *message = NULL;
    if (kp_message_compose(&draft, &message)) {
        kp_collector_mark_loss(collector, "lost");
        return;
    }
    kp_collector_add(collector, message);
    kp_buffer_auto event = {0};
    if (kp_event_write(message, &event))
        require_strict(kp_buffer_span(&event));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    kp_collector_limits limits = {data[0], 8U * data[1], data[2] % 16U};
    kp_collector *collector = kp_collector_new(&limits);
    for (kp_span rest = {(const char *)data + 3, size - 3}, line; rest.size;)
        if ((line = take_until(&rest, '\n')).size)
            add_line(collector, line);
    assert(kp_collector_size(collector) < 40000);
    kp_buffer_auto result = {0};
    kp_buffer_add_text(&result, "{");
    kp_collector_write_members(collector, &result);
    kp_buffer_add_text(&result, "}");
    require_strict(kp_buffer_span(&result));
    assert(!strpbrk(result.data, "\r\n"));
    kp_collector_destroy(&collector);
    return 0;
}
