/* The init's end of the stream, on its standard input and output. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "sandbox/stream.h"

typedef struct {
    char in[4 * SB_FRAME_MAX_BYTES];
    size_t in_start, in_end;
    char out[12 * SB_FRAME_MAX_BYTES];
    size_t out_size;
} init_wire;

/* Reads what has arrived. Exits when the stream has ended. */
void init_wire_fill(init_wire *wire);
/* The next whole frame. The payload is valid until the next fill. */
bool init_wire_next(init_wire *wire, sb_frame *frame, const char **payload);

/* Whether a DATA frame of any size fits, with room to spare for answers. */
bool init_wire_has_room(const init_wire *wire);
/* Where the next frame's payload goes; init_wire_commit then makes it a frame. */
char *init_wire_payload(init_wire *wire);
void init_wire_commit(init_wire *wire, sb_frame frame);
void init_wire_send(init_wire *wire, sb_frame frame, const void *payload);
/* Sends a frame whose payload is a number and a text. */
void init_wire_answer(init_wire *wire, sb_frame_type type, uint32_t channel, int32_t result,
                      const char *text, size_t size);
void init_wire_flush(init_wire *wire);
