/* WebSocket frames that go out in one write. Small pieces are copied side by side, and large ones
 * are sent from the message itself. A batch is filled, then written whole, then filled again. */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

#include "kernelproto/framing.h"

typedef struct gw_batch gw_batch;

/* A client masks its frames. */
gw_batch *gw_batch_new(bool masked);
void gw_batch_destroy(gw_batch **batch_p);

/* Each adds one frame, whatever its size. After a failure, the batch can only be destroyed. */
bool gw_batch_add_message(gw_batch *batch, kp_framing framing, kp_message *message);
bool gw_batch_add_control(gw_batch *batch, uint8_t opcode, kp_span payload);

/* The bytes that are yet to be written. */
size_t gw_batch_size(const gw_batch *batch);
/* Whether more would make the write no cheaper. */
bool gw_batch_is_full(const gw_batch *batch);
/* What to write next, from a batch that is not empty. Nothing may be added until it is. */
struct iovec *gw_batch_peek(gw_batch *batch, size_t *count);
void gw_batch_consume(gw_batch *batch, size_t size);
/* Gives back the memory of an empty batch. */
void gw_batch_trim(gw_batch *batch);
