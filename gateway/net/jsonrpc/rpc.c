#include "gateway/net/jsonrpc/rpc.h"

#include <string.h>

const char *const gw_mcp_handshake_versions[] = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                 "2024-11-05", NULL};

bool gw_mcp_is_handshake_version(const char *version)
{
    for (const char *const *known = gw_mcp_handshake_versions; *known; known++)
        if (!strcmp(*known, version))
            return true;
    return false;
}

static bool refuse(gw_mcp_fault *fault, int code, const char *message)
{
    *fault = (gw_mcp_fault){code, message};
    return false;
}

static kp_span as_id(kp_span value)
{
    kp_json_type type = kp_json_type_of(value);
    bool fits =
        value.size <= GW_MCP_MAX_ID_BYTES && (type == KP_JSON_STRING || type == KP_JSON_NUMBER);
    return fits ? value : (kp_span){0};
}

/* These texts are repeated in HTTP headers. `out` is "" after a failure. */
static bool read_word(kp_span value, char out[GW_MCP_NAME_SIZE])
{
    if (!kp_json_read_name(value, out, GW_MCP_NAME_SIZE))
        return false;
    for (const char *at = out; *at; at++)
        if (*at <= ' ' || *at > '~') {
            *out = '\0';
            break;
        }
    return *out;
}

static bool read_params(gw_mcp_message *out, gw_mcp_fault *fault)
{
    if (kp_json_type_of(out->params) == KP_JSON_NULL)
        out->params = (kp_span){0};
    if (out->params.size && kp_json_type_of(out->params) != KP_JSON_OBJECT)
        return refuse(fault, GW_MCP_INVALID_PARAMS, "\"params\" must be an object.");
    read_word(kp_json_get(out->params, "name"), out->name);
    kp_span meta = kp_json_get(out->params, "_meta");
    out->progress_token = as_id(kp_json_get(meta, "progressToken"));
    kp_span version = kp_json_get(meta, "io.modelcontextprotocol/protocolVersion");
    if (version.size && !read_word(version, out->version))
        return refuse(fault, GW_MCP_INVALID_PARAMS,
                      "The protocol version must be a string such as " GW_MCP_STATELESS_VERSION
                      ".");
    return true;
}

bool gw_mcp_parse(kp_span text, kp_buffer *storage, gw_mcp_message *out, gw_mcp_fault *fault)
{
    enum { VERSION, ID, METHOD, PARAMS, RESULT, ERROR, COUNT };
    static const char *const names[COUNT] = {"jsonrpc", "id",     "method",
                                             "params",  "result", "error"};
    *out = (gw_mcp_message){0};
    if (kp_json_repair(storage, text) != KP_OK)
        return refuse(fault, GW_MCP_PARSE_ERROR, "The message is not JSON.");
    kp_span json = kp_json_trim(kp_buffer_span(storage)), members[COUNT];
    if (kp_json_type_of(json) != KP_JSON_OBJECT)
        return refuse(fault, GW_MCP_INVALID_REQUEST,
                      "Send one JSON-RPC message, as an object. Batches are not supported.");
    kp_json_pick(json, names, COUNT, members);
    out->id = as_id(members[ID]);
    if (!kp_json_is(members[VERSION], "2.0"))
        return refuse(fault, GW_MCP_INVALID_REQUEST, "\"jsonrpc\" must be \"2.0\".");
    if (!members[METHOD].size && (members[RESULT].size || members[ERROR].size)) {
        out->kind = GW_MCP_RESPONSE;
        return true;
    }
    if (members[ID].size && !out->id.size)
        return refuse(fault, GW_MCP_INVALID_REQUEST, "\"id\" must be a number or a short string.");
    if (!read_word(members[METHOD], out->method))
        return refuse(fault, GW_MCP_INVALID_REQUEST,
                      "\"method\" must be a name such as tools/list.");
    out->kind = out->id.size ? GW_MCP_REQUEST : GW_MCP_NOTIFICATION;
    out->params = members[PARAMS];
    return read_params(out, fault);
}

kp_span gw_mcp_cancelled_id(const gw_mcp_message *message)
{
    if (message->kind != GW_MCP_NOTIFICATION ||
        strcmp(message->method, "notifications/cancelled") != 0)
        return (kp_span){0};
    return as_id(kp_json_get(message->params, "requestId"));
}

bool gw_mcp_same_id(kp_span one, kp_span other)
{
    if (!one.size || !other.size)
        return false;
    char text[GW_MCP_MAX_ID_BYTES];
    if (kp_json_read_name(one, text, sizeof text))
        return kp_json_is(other, text);
    return one.size == other.size && !memcmp(one.data, other.data, one.size);
}

static void open_message(kp_buffer *out, kp_span id)
{
    kp_buffer_add_text(out, "{\"jsonrpc\":\"2.0\",\"id\":");
    kp_buffer_add(out, id.size ? id : KP_SPAN("null"));
}

void gw_mcp_write_result(kp_buffer *out, kp_span id, bool stateless, kp_span members)
{
    open_message(out, id);
    kp_buffer_add_text(out, ",\"result\":{");
    if (stateless)
        kp_buffer_format(out, "\"resultType\":\"complete\"%s", members.size ? "," : "");
    kp_buffer_add(out, members);
    kp_buffer_add_text(out, "}}");
}

void gw_mcp_write_error(kp_buffer *out, kp_span id, int code, const char *message, kp_span data)
{
    open_message(out, id);
    kp_buffer_format(out, ",\"error\":{\"code\":%d,\"message\":", code);
    kp_json_write_string(out, kp_span_of(message));
    if (data.size) {
        kp_buffer_add_text(out, ",\"data\":");
        kp_buffer_add(out, data);
    }
    kp_buffer_add_text(out, "}}");
}
