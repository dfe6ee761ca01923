#include "gateway/net/zeromq/outbound.h"

#include "gateway/net/zeromq/frames.h"

#define PIECE_BYTES ((size_t)64 << 10)

void gw_outbound_release(gw_outbound *self)
{
    kp_buffer_release(&self->bytes);
    zframe_destroy(&self->frame);
}

bool gw_outbound_has_room(const gw_outbound *self)
{
    return !self->in_message && self->bytes.size < PIECE_BYTES;
}

static void fill(gw_outbound *self, void *queue)
{
    while (self->bytes.size < PIECE_BYTES && !self->bytes.status) {
        if (!self->frame) {
            if (!(self->frame = zframe_recv(queue)))
                return;
            self->copied = 0;
            self->in_message = true;
            kp_zmtp_write_frame_header(&self->bytes, zframe_size(self->frame),
                                       zframe_more(self->frame));
        }
        kp_span piece =
            kp_span_slice(gw_frame_span(self->frame), self->copied, self->copied + PIECE_BYTES);
        kp_buffer_add(&self->bytes, piece);
        self->copied += piece.size;
        if (self->copied == zframe_size(self->frame)) {
            self->in_message = zframe_more(self->frame);
            zframe_destroy(&self->frame);
        }
    }
}

ssize_t gw_outbound_send(gw_outbound *self, void *queue, int fd)
{
    for (ssize_t total = 0;;) {
        if (queue)
            fill(self, queue);
        if (self->bytes.status)
            return -ENOMEM;
        if (!self->bytes.size)
            return total;
        ssize_t sent = send(fd, self->bytes.data, self->bytes.size, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN ? total : -errno;
        kp_buffer_drop(&self->bytes, (size_t)sent);
        total += sent;
    }
}
