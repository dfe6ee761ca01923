#include "gateway/net/zeromq/subscriptions.h"

#include "gateway/base/memory.h"

void gw_subscriptions_release(gw_subscriptions *self)
{
    while (self->count)
        zframe_destroy(&self->topics[--self->count]);
}

static bool is_topic(zframe_t *kept, kp_span topic)
{
    return zframe_size(kept) == topic.size && !memcmp(zframe_data(kept), topic.data, topic.size);
}

static size_t index_of(const gw_subscriptions *self, kp_span topic)
{
    size_t i = 0;
    while (i < self->count && !is_topic(self->topics[i], topic))
        i++;
    return i;
}

bool gw_subscriptions_apply(gw_subscriptions *self, kp_span request, void *socket)
{
    kp_span topic = request, action;
    if (!kp_span_take(&topic, 1, &action) || (unsigned char)*action.data > 1)
        return true;
    bool subscribes = *action.data;
    size_t index = index_of(self, topic);
    if (subscribes == (index < self->count))
        return true;
    if (!subscribes) {
        zframe_destroy(&self->topics[index]);
        self->topics[index] = self->topics[--self->count];
    } else if (self->count < GW_MAX_SUBSCRIPTIONS && topic.size <= GW_MAX_TOPIC_BYTES) {
        self->topics[self->count++] = gw_must(zframe_new(topic.data, topic.size));
    } else {
        return false;
    }
    return zmq_send(socket, request.data, request.size, ZMQ_DONTWAIT) >= 0;
}
