#include "gateway/net/websocket/batch.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <wslay/wslay.h>

#include "gateway/base/memory.h"

#define FULL_BYTES ((size_t)256 << 10)
#define LEAST_BORROWED_BYTES ((size_t)16 << 10)
#define MAX_SEGMENTS 64

struct gw_batch {
    wslay_frame_context_ptr frames;
    bool masked;
    bool sealed;
    size_t size;
    kp_buffer copied;
    /* Until the batch is sealed, a segment without a base stands for the next bytes of `copied`,
     * which may yet move. */
    struct iovec segments[MAX_SEGMENTS];
    size_t first, count;
    kp_message *lender; /* Whose bytes are being added, if they may be borrowed. */
    kp_message *held[MAX_SEGMENTS];
    size_t held_count;
};

static ssize_t take_bytes(const uint8_t *data, size_t size, int flags, void *context)
{
    (void)flags;
    gw_batch *batch = context;
    /* The last segment is kept for copies, which always fit in it. */
    if (batch->lender && size >= LEAST_BORROWED_BYTES && batch->count < MAX_SEGMENTS - 1) {
        batch->held[batch->held_count++] = kp_message_hold(batch->lender);
        batch->segments[batch->count++] = (struct iovec){(void *)data, size};
    } else {
        kp_buffer_add(&batch->copied, (kp_span){(const char *)data, size});
        if (!batch->count || batch->segments[batch->count - 1].iov_base)
            batch->segments[batch->count++] = (struct iovec){NULL, 0};
        batch->segments[batch->count - 1].iov_len += size;
    }
    batch->size += size;
    return (ssize_t)size;
}

static int make_mask(uint8_t *out, size_t size, void *context)
{
    (void)context;
    randombytes_buf(out, size);
    return 0;
}

gw_batch *gw_batch_new(bool masked)
{
    static const struct wslay_frame_callbacks callbacks = {.send_callback = take_bytes,
                                                           .genmask_callback = make_mask};
    gw_batch *batch = gw_alloc(sizeof *batch);
    batch->masked = masked;
    batch->copied.limit = SIZE_MAX; /* FULL_BYTES and one message bound it. */
    if (wslay_frame_context_init(&batch->frames, &callbacks, batch) != 0)
        gw_must(NULL);
    return batch;
}

static void clear(gw_batch *batch)
{
    while (batch->held_count)
        kp_message_release(&batch->held[--batch->held_count]);
    if (batch->copied.capacity > 4 * FULL_BYTES)
        kp_buffer_release(&batch->copied);
    kp_buffer_truncate(&batch->copied, 0);
    batch->first = batch->count = 0;
    batch->sealed = false;
}

void gw_batch_destroy(gw_batch **batch_p)
{
    gw_batch *batch = *batch_p;
    if (!batch)
        return;
    clear(batch);
    kp_buffer_release(&batch->copied);
    wslay_frame_context_free(batch->frames);
    free(batch);
    *batch_p = NULL;
}

/* `size` is the sum of the pieces. */
static bool add_frame(gw_batch *batch, uint8_t opcode, const kp_span *pieces, size_t size)
{
    assert(!batch->sealed);
    struct wslay_frame_iocb frame = {
        .fin = 1, .opcode = opcode, .mask = batch->masked, .payload_length = size};
    do {
        frame.data = (const uint8_t *)pieces->data;
        frame.data_length = pieces->size;
        if (wslay_frame_send(batch->frames, &frame) < 0)
            return false;
        size -= pieces++->size;
    } while (size);
    return !batch->copied.status;
}

bool gw_batch_add_message(gw_batch *batch, kp_framing framing, kp_message *message)
{
    kp_layout layout;
    _Static_assert(sizeof layout.offsets < LEAST_BORROWED_BYTES, "only the message is borrowed");
    if (kp_framing_lay_out(framing, message, &layout))
        return false;
    batch->lender = batch->masked ? NULL : message;
    bool added = add_frame(batch, layout.binary ? WSLAY_BINARY_FRAME : WSLAY_TEXT_FRAME,
                           layout.pieces, layout.size);
    batch->lender = NULL;
    return added;
}

bool gw_batch_add_control(gw_batch *batch, uint8_t opcode, kp_span payload)
{
    return add_frame(batch, opcode, &payload, payload.size);
}

size_t gw_batch_size(const gw_batch *batch)
{
    return batch->size;
}

bool gw_batch_is_full(const gw_batch *batch)
{
    return batch->size >= FULL_BYTES;
}

struct iovec *gw_batch_peek(gw_batch *batch, size_t *count)
{
    char *copied = batch->copied.data;
    for (size_t i = 0; !batch->sealed && i < batch->count; i++) {
        if (!batch->segments[i].iov_base) {
            batch->segments[i].iov_base = copied;
            copied += batch->segments[i].iov_len;
        }
    }
    batch->sealed = true;
    *count = batch->count - batch->first;
    return batch->segments + batch->first;
}

void gw_batch_consume(gw_batch *batch, size_t size)
{
    assert(batch->sealed && size <= batch->size);
    batch->size -= size;
    if (!batch->size) {
        clear(batch);
        return;
    }
    while (size >= batch->segments[batch->first].iov_len)
        size -= batch->segments[batch->first++].iov_len;
    struct iovec *segment = &batch->segments[batch->first];
    *segment = (struct iovec){(char *)segment->iov_base + size, segment->iov_len - size};
}

void gw_batch_trim(gw_batch *batch)
{
    if (!batch->size)
        kp_buffer_release(&batch->copied);
}
