/* The JSON-RPC messages of the Model Context Protocol. The revisions up to 2025-11-25 open with a
 * handshake. From 2026-07-28 on there is none, and each request names its revision. */
#pragma once

#include "kernelproto/rawjson.h"

#define GW_MCP_MAX_ID_BYTES 256 /* Of an id or a progress token, as JSON. */
#define GW_MCP_NAME_SIZE 129
#define GW_MCP_STATELESS_VERSION "2026-07-28"

enum {
    GW_MCP_PARSE_ERROR = -32700,
    GW_MCP_INVALID_REQUEST = -32600,
    GW_MCP_METHOD_NOT_FOUND = -32601,
    GW_MCP_INVALID_PARAMS = -32602,
    GW_MCP_INTERNAL_ERROR = -32603,
    GW_MCP_HEADER_MISMATCH = -32020,
    GW_MCP_UNSUPPORTED_VERSION = -32022,
};

typedef enum { GW_MCP_REQUEST, GW_MCP_NOTIFICATION, GW_MCP_RESPONSE } gw_mcp_kind;

/* Spans are strict JSON, or empty. Texts are printable ASCII. */
typedef struct {
    gw_mcp_kind kind;
    kp_span id, params, progress_token;
    char method[GW_MCP_NAME_SIZE];
    char name[GW_MCP_NAME_SIZE];    /* params.name, or "". */
    char version[GW_MCP_NAME_SIZE]; /* The revision that a stateless request names, or "". */
} gw_mcp_message;

typedef struct {
    int code;
    const char *message; /* Static. */
} gw_mcp_fault;

/* Reads any bytes. `out` borrows from `storage`, which starts empty. After a failure, its id is
 * set if the message had one that can be answered. */
bool gw_mcp_parse(kp_span text, kp_buffer *storage, gw_mcp_message *out, gw_mcp_fault *fault);
/* The id of the request that a message cancels, or an empty span. */
kp_span gw_mcp_cancelled_id(const gw_mcp_message *message);
/* Whether two ids are the same, however their strings are escaped. */
bool gw_mcp_same_id(kp_span one, kp_span other);

/* The revisions with a handshake, newest first. Ends with NULL. */
extern const char *const gw_mcp_handshake_versions[];
bool gw_mcp_is_handshake_version(const char *version);

/* Each appends a message on one line. `members` are those of the result, without braces. An empty
 * `id` gives null, and `data` may be empty. */
void gw_mcp_write_result(kp_buffer *out, kp_span id, bool stateless, kp_span members);
void gw_mcp_write_error(kp_buffer *out, kp_span id, int code, const char *message, kp_span data);
