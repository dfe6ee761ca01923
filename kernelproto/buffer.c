#include "kernelproto/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_CAPACITY 256

void kp_buffer_fail(kp_buffer *buffer, kp_status status)
{
    if (!buffer->status)
        buffer->status = status;
}

static size_t limit_of(const kp_buffer *buffer)
{
    if (!buffer->limit)
        return KP_BUFFER_DEFAULT_LIMIT;
    /* No allocation is this large, and below it neither doubling nor the NUL can overflow. */
    return buffer->limit < SIZE_MAX / 4 ? buffer->limit : SIZE_MAX / 4;
}

static bool grow(kp_buffer *buffer, size_t needed, size_t limit)
{
    size_t capacity = buffer->capacity ? buffer->capacity * 2 : FIRST_CAPACITY;
    if (capacity <= needed)
        capacity = needed + 1;
    if (capacity > limit)
        capacity = limit + 1;
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->status = KP_NO_MEMORY;
        return false;
    }
    data[buffer->size] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool kp_buffer_reserve(kp_buffer *buffer, size_t size)
{
    if (buffer->status)
        return false;
    size_t limit = limit_of(buffer);
    if (buffer->size > limit || size > limit - buffer->size) {
        buffer->status = KP_TOO_LARGE;
        return false;
    }
    size_t needed = buffer->size + size;
    return (buffer->data && needed < buffer->capacity) || grow(buffer, needed, limit);
}

void kp_buffer_add(kp_buffer *buffer, kp_span bytes)
{
    if (!kp_buffer_reserve(buffer, bytes.size) || !bytes.size)
        return;
    memcpy(buffer->data + buffer->size, bytes.data, bytes.size);
    buffer->size += bytes.size;
    buffer->data[buffer->size] = '\0';
}

void kp_buffer_add_text(kp_buffer *buffer, const char *text)
{
    kp_buffer_add(buffer, kp_span_of(text));
}

void kp_buffer_format(kp_buffer *buffer, const char *format, ...)
{
    char small[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(small, sizeof small, format, arguments);
    va_end(arguments);
    size_t size = (size_t)length;
    if (length < 0) {
        kp_buffer_fail(buffer, KP_TOO_LARGE);
    } else if (size < sizeof small) {
        kp_buffer_add(buffer, (kp_span){small, size});
    } else if (kp_buffer_reserve(buffer, size)) {
        va_start(arguments, format);
        (void)vsnprintf(buffer->data + buffer->size, size + 1, format, arguments); /* Measured. */
        va_end(arguments);
        buffer->size += size;
    }
}

void kp_buffer_truncate(kp_buffer *buffer, size_t size)
{
    if (size >= buffer->size)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void kp_buffer_drop(kp_buffer *buffer, size_t size)
{
    size_t left = size < buffer->size ? buffer->size - size : 0;
    if (left && size)
        memmove(buffer->data, buffer->data + size, left);
    kp_buffer_truncate(buffer, left);
}

kp_span kp_buffer_span(const kp_buffer *buffer)
{
    return buffer->data ? (kp_span){buffer->data, buffer->size} : KP_SPAN("");
}

void kp_buffer_release(kp_buffer *buffer)
{
    free(buffer->data);
    *buffer = (kp_buffer){.limit = buffer->limit};
}
