/* Unsigned numbers of fixed width, as framings carry them. Private to this library. */
#pragma once

#include <stdint.h>

#include "kernelproto/buffer.h"

typedef enum { KP_BIG_ENDIAN, KP_LITTLE_ENDIAN } kp_byte_order;

/* `width` is at most 8. */
static inline uint64_t kp_number_read(const char *data, size_t width, kp_byte_order order)
{
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | (unsigned char)data[order == KP_BIG_ENDIAN ? i : width - 1 - i];
    return number;
}

static inline void kp_number_put(char *data, uint64_t number, size_t width, kp_byte_order order)
{
    for (size_t i = 0; i < width; i++, number >>= 8)
        data[order == KP_BIG_ENDIAN ? width - 1 - i : i] = (char)(number & 0xFF);
}

static inline void kp_number_write(kp_buffer *out, uint64_t number, size_t width,
                                   kp_byte_order order)
{
    char data[sizeof number];
    kp_number_put(data, number, width, order);
    kp_buffer_add(out, (kp_span){data, width});
}
