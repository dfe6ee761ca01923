/* The tools that a model is offered. Each is declared once, for its schema and for its parser. */
#pragma once

#include <limits.h>

#include "gateway/base/error.h"
#include "kernelproto/rawjson.h"

#define GW_MCP_LABEL_SIZE 65

typedef enum {
    GW_MCP_RUN_CODE,
    GW_MCP_RUN_COMMAND,
    GW_MCP_READ_FILE,
    GW_MCP_WRITE_FILE,
    GW_MCP_LIST_FILES,
    GW_MCP_SNAPSHOT,
    GW_MCP_ROLLBACK,
    GW_MCP_RESET,
    GW_MCP_TOOLS,
} gw_mcp_tool;

/* Starts zeroed. Release `text` afterwards, also after a failure. */
typedef struct {
    kp_buffer text; /* The code, the command, or the decoded content. */
    char path[PATH_MAX];
    char after[3 * NAME_MAX + 1]; /* Repairing a name can triple it. */
    char label[GW_MCP_LABEL_SIZE];
    double timeout_s;
    int64_t offset;
    bool base64;
} gw_mcp_arguments;

bool gw_mcp_tool_find(const char *name, gw_mcp_tool *out);
/* `object` is strict JSON, or empty. */
bool gw_mcp_tool_parse(gw_mcp_tool tool, kp_span object, gw_mcp_arguments *out, gw_error *error);
/* Appends the array of tools/list. `language` is that of the kernel, as "python". */
void gw_mcp_tools_write(const char *language, kp_buffer *out);
