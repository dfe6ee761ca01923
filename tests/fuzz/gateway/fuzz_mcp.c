/* The input is a client's message, a kernel's result and a file in turn. Whatever it is, what goes
 * back must be one line of strict JSON that a client can take. */
#include <assert.h>
#include <string.h>

#include "gateway/doors/mcp/content.h"
#include "gateway/net/jsonrpc/rpc.h"

static void check_message(const kp_buffer *message)
{
    bool strict = false;
    assert(message->status == KP_OK && message->size < (1 << 20));
    assert(kp_json_check(kp_buffer_span(message), &strict) == KP_OK && strict);
    assert(!memchr(message->data, '\n', message->size));
}

static void check_content(gw_mcp_content *content, kp_span id)
{
    kp_buffer_auto members = {0}, response = {0};
    gw_mcp_content_write(content, &members);
    gw_mcp_write_result(&response, id, true, kp_buffer_span(&members));
    check_message(&response);
    gw_mcp_content_release(content);
}

static void take_call(const gw_mcp_message *message, kp_span bytes)
{
    gw_mcp_tool tool;
    if (!gw_mcp_tool_find(message->name, &tool))
        return;
    gw_mcp_arguments arguments = {0};
    gw_mcp_content content = {0};
    gw_error error;
    if (gw_mcp_tool_parse(tool, kp_json_get(message->params, "arguments"), &arguments, &error))
        gw_mcp_content_add_file(&content, &arguments, (int64_t)bytes.size, bytes);
    else
        gw_mcp_content_say(&content, "%s", error.message);
    assert(!(arguments.timeout_s < 0) && arguments.offset >= 0);
    check_content(&content, message->id);
    kp_buffer_release(&arguments.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span input = {(const char *)data, size};
    kp_span file = kp_span_slice(input, 0, GW_MCP_BINARY_BYTES);
    kp_buffer_auto storage = {0}, refusal = {0};
    gw_mcp_message message;
    gw_mcp_fault fault;
    if (gw_mcp_parse(input, &storage, &message, &fault)) {
        assert(!strpbrk(message.method, "\r\n ") && !strpbrk(message.name, "\r\n "));
        assert(!message.id.size || gw_mcp_same_id(message.id, message.id));
        gw_mcp_same_id(gw_mcp_cancelled_id(&message), KP_SPAN("\"a\""));
        take_call(&message, file);
    } else {
        gw_mcp_write_error(&refusal, message.id, fault.code, fault.message, KP_SPAN(""));
        check_message(&refusal);
    }
    gw_mcp_content contents[3] = {0};
    gw_mcp_content_add_cell(&contents[0], input, 1);
    gw_mcp_content_add_command(&contents[1], input, 1);
    gw_mcp_content_add_file(&contents[2], &(gw_mcp_arguments){0}, (int64_t)size, file);
    for (size_t i = 0; i < 3; i++)
        check_content(&contents[i], KP_SPAN("1"));
    return 0;
}
