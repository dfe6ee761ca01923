#include "kernelproto/replay.h"

#include <sodium.h>
#include <stdlib.h>

#define FIRST_CAPACITY 64

void kp_replay_init(kp_replay *replay, size_t window)
{
    _Static_assert(sizeof replay->key == crypto_shorthash_KEYBYTES, "the key is SipHash's");
    *replay = (kp_replay){.window = window};
    crypto_shorthash_keygen(replay->key);
}

void kp_replay_release(kp_replay *replay)
{
    free(replay->recent.slots);
    free(replay->older.slots);
    sodium_memzero(replay, sizeof *replay);
}

/* The slot that holds the fingerprint, or the free one where it belongs. */
static uint64_t *find(const kp_replay_table *table, uint64_t print)
{
    size_t mask = table->capacity - 1, at = print & mask;
    while (table->slots[at] && table->slots[at] != print)
        at = (at + 1) & mask;
    return &table->slots[at];
}

static bool holds(const kp_replay_table *table, uint64_t print)
{
    return table->count && *find(table, print);
}

static bool grow(kp_replay_table *table)
{
    kp_replay_table larger = *table;
    larger.capacity = table->capacity ? table->capacity * 2 : FIRST_CAPACITY;
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i])
            *find(&larger, table->slots[i]) = table->slots[i];
    free(table->slots);
    *table = larger;
    return true;
}

kp_status kp_replay_admit(kp_replay *replay, kp_span signature)
{
    if (!replay->window)
        return KP_OK;
    /* The peer can search for signatures with any bits it likes, but not under this secret key. A
     * new message is taken for a replay with a chance of window / 2^63. */
    uint64_t print = 0;
    crypto_shorthash((unsigned char *)&print, (const unsigned char *)signature.data, signature.size,
                     replay->key);
    print += !print;
    if (holds(&replay->recent, print) || holds(&replay->older, print))
        return KP_REPLAYED;
    if (replay->recent.count == replay->window) {
        free(replay->older.slots);
        replay->older = replay->recent;
        replay->recent = (kp_replay_table){0};
    }
    if (replay->recent.count >= replay->recent.capacity / 2 && !grow(&replay->recent))
        return KP_NO_MEMORY;
    *find(&replay->recent, print) = print;
    replay->recent.count++;
    return KP_OK;
}
