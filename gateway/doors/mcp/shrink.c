#include "gateway/doors/mcp/shrink.h"

#include <inttypes.h>
#include <stdio.h>

#include "gateway/base/media.h"
#include "kernelproto/rawjson.h"
#include "sandbox/stream.h"

#define PROGRAM SB_GUEST_ASSETS "/cellgate_agent/shrink_image.py"
#define TIMEOUT_S 30
#define PYTHON_BYTES ((int64_t)48 << 20) /* What the program takes before it reads an image. */

static void shrink_next(gw_mcp_shrinker *self);

static void on_output(void *context, kp_span bytes, bool is_stderr)
{
    gw_mcp_shrinker *self = context;
    if (!is_stderr)
        kp_buffer_add(&self->content->smaller[self->at], bytes);
}

static void on_ended(void *context, const gw_command *command, const gw_error *error)
{
    gw_mcp_shrinker *self = context;
    kp_buffer *smaller = &self->content->smaller[self->at++];
    gw_command_status status = error ? GW_COMMAND_DIED : gw_command_outcome_of(command).status;
    self->command = NULL;
    if (status != GW_COMMAND_OK || smaller->status)
        kp_buffer_release(smaller);
    /* Only a plain failure may be due to this one image. */
    if (status != GW_COMMAND_OK && status != GW_COMMAND_ERROR)
        self->at = self->count;
    shrink_next(self);
}

/* Reads `path`, or `image` if that is NULL. */
static bool start_command(gw_mcp_shrinker *self, const char *path, kp_span image)
{
    static const gw_command_handlers handlers = {.output = on_output, .done = on_ended};
    int64_t limit = gw_session_facts_of(self->session)->limits.memory_mb << 20;
    char side[24], size[24], memory[24];
    snprintf(side, sizeof side, "%d", GW_MCP_IMAGE_SIDE);
    snprintf(size, sizeof size, "%zu", self->bytes_each);
    snprintf(memory, sizeof memory, "%" PRId64,
             limit - gw_session_usage(self->session).memory_bytes - PYTHON_BYTES);
    const char *const argv[] = {"python3", (PROGRAM), side, size, memory, path, NULL};
    const gw_command_plan plan = {.argv = argv,
                                  .timeout_s = TIMEOUT_S,
                                  .input = image,
                                  .input_is_data = true,
                                  .discard_output = true};
    self->content->smaller[self->at].limit = GW_MCP_BINARY_BYTES;
    gw_error ignored; /* The result says which images are not shown. */
    self->command = gw_command_start(self->session, self->caller, &plan, &handlers, self, &ignored);
    return self->command;
}

static bool is_too_wide(kp_span image)
{
    return gw_image_longest_side(image) > GW_MCP_IMAGE_SIDE;
}

static void shrink_next(gw_mcp_shrinker *self)
{
    for (; self->at < self->count; self->at++) {
        kp_span image = kp_buffer_span(&self->originals[self->at]);
        if ((image.size > self->bytes_each || is_too_wide(image)) &&
            start_command(self, NULL, image))
            return;
    }
    self->done(self->context);
}

/* The largest size for one image with which all of them fit. */
static size_t fair_share(const gw_mcp_shrinker *self)
{
    for (size_t share = 0;;) {
        size_t left = GW_MCP_BINARY_BYTES, larger = 0;
        for (size_t i = 0; i < self->count; i++) {
            const kp_buffer *image = &self->originals[i];
            if (image->size > share || is_too_wide(kp_buffer_span(image)))
                larger++;
            else
                left -= image->size;
        }
        if (!larger || left / larger == share)
            return share;
        share = left / larger;
    }
}

void gw_mcp_shrink_outputs(gw_mcp_shrinker *shrinker, kp_span outputs)
{
    kp_span output;
    for (size_t cursor = 0;
         shrinker->count < GW_MCP_MAX_IMAGES && kp_json_next(outputs, &cursor, NULL, &output);) {
        kp_buffer *image = &shrinker->originals[shrinker->count];
        if (gw_bundle_read_picture(kp_json_get(output, "data"), image) &&
            gw_image_type(kp_buffer_span(image)))
            shrinker->count++;
        else
            kp_buffer_release(image);
    }
    shrinker->bytes_each = fair_share(shrinker);
    shrink_next(shrinker);
}

void gw_mcp_shrink_file(gw_mcp_shrinker *shrinker, const char *path, int64_t size, kp_span head)
{
    shrinker->bytes_each = GW_MCP_BINARY_BYTES;
    if ((size <= (int64_t)GW_MCP_BINARY_BYTES && !is_too_wide(head)) ||
        !start_command(shrinker, path, KP_SPAN("")))
        shrinker->done(shrinker->context);
}

void gw_mcp_shrinker_release(gw_mcp_shrinker *shrinker)
{
    for (size_t i = 0; i < GW_MCP_MAX_IMAGES; i++)
        kp_buffer_release(&shrinker->originals[i]);
}
