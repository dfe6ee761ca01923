#include "gateway/net/zeromq/frames.h"

kp_span gw_frame_span(zframe_t *frame)
{
    return (kp_span){(const char *)zframe_data(frame), zframe_size(frame)};
}

static void add_identity(kp_buffer *route, kp_span identity)
{
    if (identity.size > UINT8_MAX)
        kp_buffer_fail(route, KP_BAD_FRAMING);
    kp_buffer_add(route, (kp_span){&(char){(char)identity.size}, 1});
    kp_buffer_add(route, identity);
}

kp_status gw_frames_decode(const kp_zmtp_message *raw, kp_span sender, kp_signer *signer,
                           kp_channel channel, kp_buffer *route, kp_message **out)
{
    size_t identities = 0;
    kp_message_auto *message = NULL;
    kp_status status =
        kp_wire_decode(signer, channel, raw->frames, raw->count, &identities, &message);
    if (status)
        return status;
    add_identity(route, sender);
    for (size_t i = 0; i < identities; i++)
        add_identity(route, raw->frames[i]);
    if (!route->status)
        *out = kp_message_hold(message);
    return route->status;
}

static bool take_identity(kp_span *route, kp_span *out)
{
    kp_span size;
    return kp_span_take(route, 1, &size) && kp_span_take(route, (uint8_t)*size.data, out);
}

static int send_frame(void *socket, kp_span frame, bool more)
{
    int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0), result;
    do
        result = zmq_send(socket, frame.data, frame.size, flags);
    while (result < 0 && errno == EINTR);
    return result < 0 ? -errno : 0;
}

int gw_frames_send(void *socket, const kp_signer *signer, const kp_message *message, kp_span route)
{
    kp_span first = kp_span_of(message->self.type), identity;
    if (message->channel != KP_IOPUB && !take_identity(&route, &first))
        return -EINVAL;
    /* Only the first frame can be refused, so a full socket costs no signature. */
    int result = send_frame(socket, first, true);
    if (result < 0)
        return result;
    while (take_identity(&route, &identity))
        (void)send_frame(socket, identity, true);
    kp_wire wire;
    kp_wire_encode(signer, message, &wire);
    for (size_t i = 0; i < wire.count; i++)
        (void)send_frame(socket, wire.frames[i], i + 1 < wire.count);
    return 0;
}
