/* Scales down the images that are too large for a model. A command in the session's own sandbox
 * does it, with Pillow, since the gateway decodes nothing that a sandbox made. */
#pragma once

#include "gateway/doors/mcp/content.h"
#include "gateway/session/command.h"

/* Model providers refuse larger images in a conversation that has many. */
#define GW_MCP_IMAGE_SIDE 2000

/* Lives inside its owner, who fills in the first group of fields. */
typedef struct {
    gw_session *session;
    const gw_caller *caller;
    gw_mcp_content *content; /* Gets its `smaller` images. One that fails has none. */
    /* Called once, perhaps at once, unless the work is abandoned. It may release the shrinker. */
    void (*done)(void *context);
    void *context;

    kp_buffer originals[GW_MCP_MAX_IMAGES];
    size_t count, at, bytes_each;
    gw_command *command; /* For gw_command_abandon. */
} gw_mcp_shrinker;

/* Takes the `outputs` of a cell's result. */
void gw_mcp_shrink_outputs(gw_mcp_shrinker *shrinker, kp_span outputs);
/* `head` is the start of the file, which has `size` bytes. */
void gw_mcp_shrink_file(gw_mcp_shrinker *shrinker, const char *path, int64_t size, kp_span head);
void gw_mcp_shrinker_release(gw_mcp_shrinker *shrinker);
