#include "sandbox/init/retained.h"

#include <stdlib.h>
#include <string.h>

#include "sandbox/stream.h"

/* A larger allocation goes back to the session, whose memory it is. */
#define KEPT_CAPACITY (2 * SB_WINDOW_BYTES)

static void resize(init_retained *retained, size_t capacity)
{
    char *data = realloc(retained->data, capacity);
    if (!data)
        return;
    retained->data = data;
    retained->capacity = capacity;
}

void init_retained_add(init_retained *retained, const char *data, size_t size)
{
    size_t total = retained->size + size;
    if (total > retained->capacity && total <= SB_MAX_RETAINED_BYTES)
        resize(retained, total + total / 2);
    retained->end += size;
    if (total > retained->capacity) {
        init_retained_forget(retained, retained->end);
        return;
    }
    memcpy(retained->data + retained->size, data, size);
    retained->size = total;
}

void init_retained_forget(init_retained *retained, uint64_t up_to)
{
    size_t left = up_to < retained->end ? retained->end - up_to : 0;
    if (left >= retained->size)
        return;
    memmove(retained->data, retained->data + retained->size - left, left);
    retained->size = left;
    if (retained->capacity > KEPT_CAPACITY && left <= KEPT_CAPACITY)
        resize(retained, KEPT_CAPACITY);
}
