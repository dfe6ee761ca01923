/* What the init does with each frame from the gateway. */
#pragma once

#include "sandbox/init/channel.h"

#define INIT_TAIL_BYTES 4096

typedef struct {
    init_wire wire;
    init_channel channels[SB_MAX_CHANNELS];
    size_t channel_count; /* No channel from here on is in use. */
    bool greeted, quiesced;
    char nonce[2 * SB_NONCE_BYTES + 1]; /* Of the last HELLO, in hex. */
    uint32_t accepted;
    char *arguments;
    size_t argument_bytes;
    pid_t kernel;
    int kernel_output;
    bool kernel_exited, exit_reported;
    int kernel_status;
    char tail[INIT_TAIL_BYTES]; /* The last of the kernel's own output. */
    size_t tail_size;
} init_state;

void init_services_handle(init_state *state, sb_frame frame, const char *payload);
/* A free channel, or NULL. */
init_channel *init_services_allot(init_state *state);
