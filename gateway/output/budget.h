/* Limits on the parsers that read a kernel's markup. They run on the event loop, and some inputs
 * take them quadratic time. A parser allocates all the while, so its allocator is what stops it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GW_BUDGET_TEXT_BYTES ((size_t)2 << 20)
#define GW_BUDGET_MEMORY_BYTES ((size_t)192 << 20)
#define GW_BUDGET_BASE_NS 50000000
#define GW_BUDGET_NS_PER_BYTE 250

/* What one message has used. Start with {0}. */
typedef struct {
    size_t text_bytes;
    int64_t cpu_ns;
} gw_budget;

/* Runs a job that parses `text_bytes`, and returns its result. False if the message would pass
 * GW_BUDGET_TEXT_BYTES, or if the job was stopped: for its memory, for CPU time above the base plus
 * the rate for each byte, or for a failed assertion. So the job must own nothing but what
 * gw_budget_allocate gave it, which is freed at its end. Jobs do not nest. */
bool gw_budget_run(gw_budget *budget, size_t text_bytes, bool (*job)(void *context), void *context);
/* Only within a job, which it stops if the time is up. For steps that allocate nothing. */
void gw_budget_check_time(void);
/* Only within a job. As realloc, but the bytes are aligned to 8, and the old block stays. */
void *gw_budget_allocate(void *old, size_t size);
