#include "gateway/zeromq/frames.h"

#include "gateway/base/memory.h"

static kp_span span_of(zframe_t *frame)
{
    return (kp_span){(const char *)zframe_data(frame), zframe_size(frame)};
}

zmsg_t *gw_frames_receive(void *socket, size_t max_bytes)
{
    zframe_t *frame = zframe_recv(socket);
    if (!frame)
        return NULL;
    zmsg_t *frames = gw_must(zmsg_new());
    bool fits = true;
    /* libzmq hands a message over only when it has all of it. */
    while (frame) {
        bool more = zframe_more(frame);
        fits = fits && zmsg_size(frames) < KP_MAX_FRAMES &&
               zframe_size(frame) <= max_bytes - zmsg_content_size(frames) &&
               zmsg_append(frames, &frame) == 0;
        zframe_destroy(&frame);
        frame = more ? zframe_recv(socket) : NULL;
    }
    if (fits)
        return frames;
    zmsg_destroy(&frames);
    return gw_must(zmsg_new());
}

kp_status gw_frames_decode(zmsg_t *frames, kp_signer *signer, kp_channel channel, kp_buffer *route,
                           kp_message **out)
{
    kp_span spans[KP_MAX_FRAMES];
    size_t count = 0, identities = 0;
    for (zframe_t *frame = zmsg_first(frames); frame && count < KP_MAX_FRAMES;
         frame = zmsg_next(frames))
        spans[count++] = span_of(frame);
    if (!count)
        return KP_TOO_LARGE;
    kp_message_auto *message = NULL;
    kp_status status = kp_wire_decode(signer, channel, spans, count, &identities, &message);
    if (status)
        return status;
    for (size_t i = 0; i < identities && i < count; i++) {
        if (spans[i].size > UINT8_MAX)
            return KP_BAD_FRAMING;
        kp_buffer_add(route, (kp_span){&(char){(char)spans[i].size}, 1});
        kp_buffer_add(route, spans[i]);
    }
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
