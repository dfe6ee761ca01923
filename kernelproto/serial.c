#include "kernelproto/serial.h"

#include <string.h>

#include "kernelproto/number.h"

void kp_serial_put_number(kp_buffer *out, uint64_t number)
{
    kp_number_write(out, number, sizeof number, KP_LITTLE_ENDIAN);
}

void kp_serial_put_bytes(kp_buffer *out, kp_span bytes)
{
    kp_serial_put_number(out, bytes.size);
    kp_buffer_add(out, bytes);
}

void kp_serial_put_message(kp_buffer *out, const kp_message *message)
{
    const kp_parts *parts = &message->parts;
    kp_serial_put_number(out, message->channel);
    kp_serial_put_bytes(out, parts->header);
    kp_serial_put_bytes(out, parts->parent);
    kp_serial_put_bytes(out, parts->metadata);
    kp_serial_put_bytes(out, parts->content);
    kp_serial_put_number(out, parts->buffer_count);
    for (size_t i = 0; i < parts->buffer_count; i++)
        kp_serial_put_bytes(out, parts->buffers[i]);
}

static kp_span take(kp_serial *in, size_t size)
{
    kp_span taken = KP_SPAN("");
    in->failed = in->failed || !kp_span_take(&in->rest, size, &taken);
    return taken;
}

uint64_t kp_serial_number(kp_serial *in)
{
    kp_span bytes = take(in, sizeof(uint64_t));
    return kp_number_read(bytes.data, bytes.size, KP_LITTLE_ENDIAN);
}

size_t kp_serial_below(kp_serial *in, size_t limit)
{
    uint64_t number = kp_serial_number(in);
    in->failed |= number >= limit;
    return in->failed ? 0 : number;
}

kp_span kp_serial_bytes(kp_serial *in)
{
    return take(in, kp_serial_number(in));
}

void kp_serial_text(kp_serial *in, char *out, size_t size)
{
    kp_span text = take(in, kp_serial_below(in, size));
    in->failed |= memchr(text.data, 0, text.size) != NULL;
    *(char *)mempcpy(out, text.data, in->failed ? 0 : text.size) = 0;
}

kp_message *kp_serial_message(kp_serial *in)
{
    kp_span buffers[KP_MAX_BUFFERS];
    kp_channel channel = (kp_channel)kp_serial_below(in, KP_HEARTBEAT);
    kp_parts parts = {.buffers = buffers};
    parts.header = kp_serial_bytes(in);
    parts.parent = kp_serial_bytes(in);
    parts.metadata = kp_serial_bytes(in);
    parts.content = kp_serial_bytes(in);
    parts.buffer_count = kp_serial_below(in, KP_MAX_BUFFERS + 1);
    for (size_t i = 0; i < parts.buffer_count; i++)
        buffers[i] = kp_serial_bytes(in);
    kp_message *message = NULL;
    in->failed = in->failed || kp_message_new(channel, &parts, &message) != KP_OK;
    return message;
}
