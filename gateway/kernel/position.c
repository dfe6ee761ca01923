#include "gateway/kernel/position.h"

#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"

gw_position *gw_position_new(const gw_position *from)
{
    gw_position *self = gw_alloc(sizeof *self);
    if (!from)
        return self;
    memcpy(self->nonce, from->nonce, sizeof self->nonce);
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        self->sockets[i].received = from->sockets[i].received;
        self->sockets[i].sent = from->sockets[i].sent;
        kp_buffer_add(&self->sockets[i].unconfirmed, kp_buffer_span(&from->sockets[i].unconfirmed));
    }
    return self;
}

void gw_position_destroy(gw_position **position_p)
{
    for (int i = 0; *position_p && i < GW_KERNEL_SOCKETS; i++)
        kp_buffer_release(&(*position_p)->sockets[i].unconfirmed);
    free(*position_p);
    *position_p = NULL;
}

bool gw_position_has_changed(const gw_position *position)
{
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        const gw_socket_position *socket = &position->sockets[i];
        if (socket->received != socket->saved_received || socket->sent != socket->saved_sent)
            return true;
    }
    return !position->saved;
}

void gw_position_save(gw_position *position, kp_buffer *out)
{
    kp_serial_put_bytes(out, (kp_span){position->nonce, sizeof position->nonce});
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        gw_socket_position *socket = &position->sockets[i];
        kp_span news = kp_buffer_span(&socket->unconfirmed);
        uint64_t added = socket->sent - socket->saved_sent;
        if (position->saved && added < news.size)
            news = (kp_span){news.data + news.size - added, added};
        kp_serial_put_number(out, socket->received);
        kp_serial_put_number(out, socket->sent);
        kp_serial_put_number(out, socket->unconfirmed.size);
        kp_serial_put_bytes(out, news);
        socket->saved_received = socket->received;
        socket->saved_sent = socket->sent;
    }
    position->saved = true;
}

void gw_position_load(gw_position *position, kp_serial *in)
{
    kp_span nonce = kp_serial_bytes(in);
    in->failed |= nonce.size != sizeof position->nonce;
    if (in->failed)
        return;
    memcpy(position->nonce, nonce.data, nonce.size);
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        gw_socket_position *socket = &position->sockets[i];
        socket->received = kp_serial_number(in);
        socket->sent = kp_serial_number(in);
        uint64_t kept = kp_serial_number(in);
        kp_span news = kp_serial_bytes(in);
        in->failed |= kept < news.size || kept - news.size > socket->unconfirmed.size;
        if (in->failed)
            return;
        kp_buffer_drop(&socket->unconfirmed, socket->unconfirmed.size - (kept - news.size));
        kp_buffer_add(&socket->unconfirmed, news);
        in->failed |= socket->unconfirmed.status != KP_OK;
    }
}
