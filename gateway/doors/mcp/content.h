/* What a tool gives back, cut to what a model can use. Whatever is left out, the text says so.
 *
 * A whole result stays under 1 MiB, which is the most that the Python SDK takes in one event. */
#pragma once

#include "gateway/doors/mcp/tools.h"
#include "sandbox/workspace.h"

#define GW_MCP_TEXT_BYTES ((size_t)20000)
#define GW_MCP_ERROR_BYTES ((size_t)6000)
#define GW_MCP_BINARY_BYTES ((size_t)600000) /* Of all images together, or of one resource. */
#define GW_MCP_MAX_IMAGES 8
#define GW_MCP_MAX_LISTING 200

/* Starts zeroed. */
typedef struct {
    kp_buffer text;
    kp_buffer attachments; /* Content blocks, each after a comma. */
    size_t image_count, image_bytes;
    /* What to show in place of each of the first images, or empty (shrink.h). */
    kp_buffer smaller[GW_MCP_MAX_IMAGES];
    size_t images_seen;
    bool failed;
} gw_mcp_content;

void gw_mcp_content_release(gw_mcp_content *content);
/* Adds a line of our own. */
__attribute__((format(printf, 2, 3))) void gw_mcp_content_say(gw_mcp_content *content,
                                                              const char *format, ...);

/* These take the JSON of gw_cell_write_result and of gw_command_write_members, in braces. */
void gw_mcp_content_add_cell(gw_mcp_content *content, kp_span result, double timeout_s);
void gw_mcp_content_add_command(gw_mcp_content *content, kp_span result, double timeout_s);
bool gw_mcp_is_shown_as_image(const gw_mcp_arguments *asked, kp_span bytes);
/* `bytes` are up to GW_MCP_BINARY_BYTES from `asked->offset` on, of a file of `size`. */
void gw_mcp_content_add_file(gw_mcp_content *content, const gw_mcp_arguments *asked, int64_t size,
                             kp_span bytes);
void gw_mcp_content_add_listing(gw_mcp_content *content, const sb_listing *listing);

/* Appends the members content and isError, without braces. */
void gw_mcp_content_write(const gw_mcp_content *content, kp_buffer *out);
