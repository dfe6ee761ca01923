/* Allocations whose size no peer chooses. If one fails the gateway aborts, and its next start
 * finds the sessions again. Whatever a peer can make large goes through a kp_buffer. */
#pragma once

#include <stddef.h>

/* Zeroed. */
__attribute__((returns_nonnull)) void *gw_alloc(size_t size);
/* NULL gives NULL. */
char *gw_copy_text(const char *text);
/* Passes the result of another allocator through. */
__attribute__((returns_nonnull)) void *gw_must(void *allocated);

void gw_free_text(char **text_p);
#define gw_text_auto __attribute__((cleanup(gw_free_text))) char
