/* The signatures seen lately, in bounded memory. Private to this library. */
#pragma once

#include <stdint.h>

#include "kernelproto/span.h"
#include "kernelproto/status.h"

typedef struct {
    uint64_t *slots; /* Fingerprints; zero is a free slot. At most half are in use. */
    size_t capacity, count;
} kp_replay_table;

/* When `recent` holds a whole window it becomes `older`, and what was there is forgotten. */
typedef struct {
    kp_replay_table recent, older;
    size_t window;
    unsigned char key[16];
} kp_replay;

/* libsodium must be initialised. A window of zero remembers nothing. */
void kp_replay_init(kp_replay *replay, size_t window);
void kp_replay_release(kp_replay *replay);
/* Remembers a signature. KP_REPLAYED if it is known, and KP_NO_MEMORY if it cannot be kept. */
kp_status kp_replay_admit(kp_replay *replay, kp_span signature);
