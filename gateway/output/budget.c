#include "gateway/output/budget.h"

#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHUNK_WORDS ((size_t)8 << 10)
#define ALLOCATIONS_PER_CLOCK_READING 1024

typedef struct chunk {
    struct chunk *next;
    size_t words[]; /* Each block is its size, and then its bytes. */
} chunk;

typedef struct {
    jmp_buf stop;
    chunk *chunks;
    size_t *unused, unused_words, total_words, allocations;
    int64_t deadline_ns;
} arena;

/* cmark's allocator takes no context. */
static _Thread_local arena *current;

static int64_t cpu_ns(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Debian builds both parsers with their assertions, which call this in place of glibc's. One that a
 * kernel's markup breaks must not end the gateway. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void __assert_fail(const char *assertion, const char *file, unsigned line, const char *function)
{
    if (current)
        longjmp(current->stop, 1);
    fprintf(stderr, "%s:%u: %s: Assertion `%s' failed.\n", file, line, function, assertion);
    abort();
}

static void add_chunk(arena *self, size_t words)
{
    self->total_words += words;
    chunk *added = self->total_words <= GW_BUDGET_MEMORY_BYTES / sizeof(size_t)
                       ? malloc(sizeof *added + words * sizeof(size_t))
                       : NULL;
    if (!added)
        longjmp(self->stop, 1);
    added->next = self->chunks;
    self->chunks = added;
    self->unused = added->words;
    self->unused_words = words;
}

void gw_budget_check_time(void)
{
    if (cpu_ns() > current->deadline_ns)
        longjmp(current->stop, 1);
}

void *gw_budget_allocate(void *old, size_t size)
{
    arena *self = current;
    if (++self->allocations % ALLOCATIONS_PER_CLOCK_READING == 0)
        gw_budget_check_time();
    size_t words = size / sizeof(size_t) + 1 + (size % sizeof(size_t) != 0);
    if (words > self->unused_words)
        add_chunk(self, words > CHUNK_WORDS ? words : CHUNK_WORDS);
    size_t *block = self->unused;
    self->unused += words;
    self->unused_words -= words;
    *block = size;
    if (old) {
        size_t old_size = ((size_t *)old)[-1];
        memcpy(block + 1, old, old_size < size ? old_size : size);
    }
    return block + 1;
}

static bool attempt(bool (*job)(void *context), void *context)
{
    if (setjmp(current->stop))
        return false;
    return job(context);
}

bool gw_budget_run(gw_budget *budget, size_t text_bytes, bool (*job)(void *context), void *context)
{
    assert(!current);
    if (text_bytes > GW_BUDGET_TEXT_BYTES - budget->text_bytes)
        return false;
    budget->text_bytes += text_bytes;
    int64_t left_ns =
        GW_BUDGET_BASE_NS + (int64_t)budget->text_bytes * GW_BUDGET_NS_PER_BYTE - budget->cpu_ns;
    if (left_ns <= 0)
        return false;
    int64_t start_ns = cpu_ns();
    arena memory = {.deadline_ns = start_ns + left_ns};
    current = &memory;
    bool result = attempt(job, context);
    current = NULL;
    for (chunk *each = memory.chunks, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    budget->cpu_ns += cpu_ns() - start_ns;
    return result;
}
