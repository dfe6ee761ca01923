/* What a connection has given, from the first byte that the gateway has not acknowledged. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *data;
    size_t size, capacity;
    uint64_t end; /* The count of all bytes so far. `data` has the last `size` of them. */
} init_retained;

/* Past SB_MAX_RETAINED_BYTES, or without memory, it forgets all instead. */
void init_retained_add(init_retained *retained, const char *data, size_t size);
void init_retained_forget(init_retained *retained, uint64_t up_to);
