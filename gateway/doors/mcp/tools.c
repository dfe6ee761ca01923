#include "gateway/doors/mcp/tools.h"

#include <string.h>

#include "gateway/base/fields.h"
#include "gateway/base/media.h"
#include "gateway/session/cell.h"

#define MAX_PARAMETERS 3

typedef enum { NONE, TEXT, PATH, AFTER, LABEL, TIMEOUT, OFFSET, ENCODING } parameter_kind;

static const struct {
    kp_json_type type;
    const char *schema;
} kinds[] = {
    [TEXT] = {KP_JSON_STRING, "\"type\":\"string\""},
    [PATH] = {KP_JSON_STRING, "\"type\":\"string\""},
    [AFTER] = {KP_JSON_STRING, "\"type\":\"string\""},
    [LABEL] = {KP_JSON_STRING, "\"type\":\"string\""},
    [TIMEOUT] = {KP_JSON_NUMBER, "\"type\":\"number\""},
    [OFFSET] = {KP_JSON_NUMBER, "\"type\":\"integer\",\"minimum\":0"},
    [ENCODING] = {KP_JSON_STRING, "\"type\":\"string\",\"enum\":[\"text\",\"base64\"]"},
};

typedef struct {
    const char *name;
    parameter_kind kind;
    bool required;
    const char *description;
} parameter;

typedef struct {
    const char *name, *title, *description;
    bool read_only, destructive, open_world;
    parameter parameters[MAX_PARAMETERS + 1];
} declaration;

static const char timeout_help[] = "Seconds after which it is stopped. Default: 30.";
static const char path_help[] = "Relative to /workspace, or absolute under it.";

static const declaration tools[GW_MCP_TOOLS] = {
    [GW_MCP_RUN_CODE] =
        {"run_code", "Run code",
         "Runs code as a notebook cell, in a sandbox. Variables, imports and files stay between "
         "calls, also after an error. Returns what is printed, the value of the last expression, "
         "and plots as images. Long output is trimmed in the middle. The working folder is "
         "/workspace. There is no standard input.",
         .destructive = true, .open_world = true,
         .parameters = {{"code", TEXT, true, "The cell's source."},
                        {"timeout", TIMEOUT, false, timeout_help}}},
    [GW_MCP_RUN_COMMAND] =
        {"run_command", "Run a shell command",
         "Runs a bash command in the same sandbox, as an ordinary user in /workspace, and returns "
         "its output and exit code. Each call has a new shell, so cd and export do not carry over. "
         "The network is off unless the operator has allowed some hosts.",
         .destructive = true, .open_world = true,
         .parameters = {{"command", TEXT, true, "One or more lines of shell."},
                        {"timeout", TIMEOUT, false, timeout_help}}},
    [GW_MCP_READ_FILE] =
        {"read_file", "Read a file",
         "Reads a file in the sandbox's workspace. Text comes a page at a time. PNG, JPEG, GIF and "
         "WebP files come as images. To analyse a data file, load it with run_code instead.",
         .read_only = true,
         .parameters = {{"path", PATH, true, path_help},
                        {"offset", OFFSET, false, "The byte to start at. Default: 0."},
                        {"encoding", ENCODING, false,
                         "base64 returns the exact bytes as a resource. Default: text."}}},
    [GW_MCP_WRITE_FILE] =
        {"write_file", "Write a file",
         "Creates or replaces a file in the sandbox's workspace, and makes missing folders.",
         .destructive = true,
         .parameters = {{"path", PATH, true, path_help},
                        {"content", TEXT, true, "The whole of the file."},
                        {"encoding", ENCODING, false, "How content is encoded. Default: text."}}},
    [GW_MCP_LIST_FILES] = {"list_files", "List files",
                           "Lists a folder of the sandbox's workspace, with the size of each file.",
                           .read_only = true,
                           .parameters = {{"path", PATH, false, "Default: /workspace."},
                                          {"after", AFTER, false,
                                           "Continues a long listing after this name."}}},
    [GW_MCP_SNAPSHOT] =
        {"snapshot", "Take a snapshot",
         "Saves all variables and files as they are now, so that rollback can bring them back. Use "
         "it before a step that would be costly to undo.",
         .parameters = {{"name", LABEL, false,
                         "Replaces an earlier snapshot of the same name. Default: checkpoint."}}},
    [GW_MCP_ROLLBACK] =
        {"rollback", "Roll back",
         "Puts all variables and files back as they were at a snapshot. Later changes are lost. "
         "The snapshot stays, and can be used again.",
         .destructive = true,
         .parameters = {{"name", LABEL, false, "Default: the latest snapshot."}}},
    [GW_MCP_RESET] = {"reset", "Reset the kernel",
                      "Starts a fresh kernel. All variables, imports and background processes are "
                      "lost. Files and snapshots stay.",
                      .destructive = true},
};

bool gw_mcp_tool_find(const char *name, gw_mcp_tool *out)
{
    for (gw_mcp_tool tool = 0; tool < GW_MCP_TOOLS; tool++)
        if (!strcmp(name, tools[tool].name)) {
            *out = tool;
            return true;
        }
    return false;
}

static bool read_value(const parameter *wanted, kp_span value, gw_mcp_arguments *out,
                       gw_error *error)
{
    switch (wanted->kind) {
    case PATH:
        return gw_field_text(value, wanted->name, out->path, sizeof out->path, error);
    case AFTER:
        return gw_field_text(value, wanted->name, out->after, sizeof out->after, error);
    case LABEL:
        return gw_field_text(value, wanted->name, out->label, sizeof out->label, error);
    case TIMEOUT:
        return gw_field_number(value, wanted->name, 0.001, GW_MAX_SECONDS, &out->timeout_s, error);
    case OFFSET:
        return gw_field_integer(value, wanted->name, 0, INT64_MAX / 2, &out->offset, error);
    case ENCODING:
        out->base64 = kp_json_is(value, "base64");
        return out->base64 || kp_json_is(value, "text") ||
               gw_fail(error, 400, "invalid_request", "\"encoding\" must be text or base64.");
    default:
        return (kp_json_read_string(&out->text, value) && out->text.status == KP_OK) ||
               gw_fail(error, 413, "too_large", "\"%s\" is too large.", wanted->name);
    }
}

static bool decode_content(kp_buffer *content, gw_error *error)
{
    kp_buffer_auto encoded = *content;
    *content = (kp_buffer){0};
    return gw_base64_read(kp_buffer_span(&encoded), content) ||
           gw_fail(error, 400, "invalid_request", "\"content\" is not valid base64.");
}

bool gw_mcp_tool_parse(gw_mcp_tool tool, kp_span object, gw_mcp_arguments *out, gw_error *error)
{
    const parameter *parameters = tools[tool].parameters;
    kp_span values[MAX_PARAMETERS] = {0};
    gw_field fields[MAX_PARAMETERS + 1] = {0};
    for (size_t i = 0; i < MAX_PARAMETERS && parameters[i].name; i++)
        fields[i] = (gw_field){parameters[i].name, kinds[parameters[i].kind].type, &values[i],
                               parameters[i].required};
    if (kp_json_type_of(object) == KP_JSON_NULL)
        object = (kp_span){0};
    if (!gw_fields_read(object, "the arguments", fields, error))
        return false;
    out->timeout_s = GW_DEFAULT_TIMEOUT_S;
    for (size_t i = 0; i < MAX_PARAMETERS; i++)
        if (values[i].size && !read_value(&parameters[i], values[i], out, error))
            return false;
    return tool != GW_MCP_WRITE_FILE || !out->base64 || decode_content(&out->text, error);
}

static void write_schema(const parameter *parameters, kp_buffer *out)
{
    kp_buffer_add_text(out, "{\"type\":\"object\",\"properties\":{");
    for (const parameter *each = parameters; each->name; each++) {
        kp_buffer_format(out, "%s\"%s\":{%s,\"description\":", each == parameters ? "" : ",",
                         each->name, kinds[each->kind].schema);
        kp_json_write_string(out, kp_span_of(each->description));
        kp_buffer_add_text(out, "}");
    }
    /* Those that are required come first. */
    kp_buffer_add_text(out, "},\"required\":[");
    for (const parameter *each = parameters; each->required; each++)
        kp_buffer_format(out, "%s\"%s\"", each == parameters ? "" : ",", each->name);
    kp_buffer_add_text(out, "],\"additionalProperties\":false}");
}

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

void gw_mcp_tools_write(const char *language, kp_buffer *out)
{
    for (gw_mcp_tool i = 0; i < GW_MCP_TOOLS; i++) {
        const declaration *tool = &tools[i];
        kp_buffer_auto description = {0};
        kp_buffer_add_text(&description, tool->description);
        if (i == GW_MCP_RUN_CODE && *language)
            kp_buffer_format(&description, " The language is %.64s.", language);
        kp_buffer_format(out, "%s{\"name\":\"%s\",\"title\":\"%s\",\"description\":", i ? "," : "[",
                         tool->name, tool->title);
        kp_json_write_string(out, kp_buffer_span(&description));
        kp_buffer_add_text(out, ",\"inputSchema\":");
        write_schema(tool->parameters, out);
        kp_buffer_format(out,
                         ",\"annotations\":{\"readOnlyHint\":%s,\"destructiveHint\":%s,"
                         "\"openWorldHint\":%s}}",
                         truth(tool->read_only), truth(tool->destructive), truth(tool->open_world));
    }
    kp_buffer_add_text(out, "]");
}
