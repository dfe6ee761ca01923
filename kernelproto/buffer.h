#pragma once

#include "kernelproto/span.h"
#include "kernelproto/status.h"

/* Growing bytes, always followed by a NUL once `data` is set. Start with {.limit = n}; a limit of
 * zero means KP_BUFFER_DEFAULT_LIMIT. The first failed append sets `status` and later ones do
 * nothing, so a writer checks once, at the end. */
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    size_t limit;
    kp_status status;
} kp_buffer;

#define KP_BUFFER_DEFAULT_LIMIT ((size_t)256 << 20)
#define kp_buffer_auto __attribute__((cleanup(kp_buffer_release))) kp_buffer

/* `bytes` must not lie in the buffer itself. */
void kp_buffer_add(kp_buffer *buffer, kp_span bytes);
void kp_buffer_add_text(kp_buffer *buffer, const char *text);
__attribute__((format(printf, 2, 3))) void kp_buffer_format(kp_buffer *buffer, const char *format,
                                                            ...);
/* Makes room for `size` more bytes, so that adding them moves nothing. Fails as an append does. */
bool kp_buffer_reserve(kp_buffer *buffer, size_t size);
/* Records a failure, unless there is one already. KP_OK does nothing. */
void kp_buffer_fail(kp_buffer *buffer, kp_status status);
/* Keeps at most the first `size` bytes, and the allocation. */
void kp_buffer_truncate(kp_buffer *buffer, size_t size);
/* Removes up to `size` bytes from the front. */
void kp_buffer_drop(kp_buffer *buffer, size_t size);
/* The contents; `data` is never NULL and is terminated. */
kp_span kp_buffer_span(const kp_buffer *buffer);
/* Frees the bytes and clears the status. The limit stays and the buffer can be used again. */
void kp_buffer_release(kp_buffer *buffer);
