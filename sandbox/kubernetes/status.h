/* What the gateway needs to know of a Pod object. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef enum {
    SB_POD_GONE,
    SB_POD_ENDING,  /* It is being deleted, or has failed for good. */
    SB_POD_STUCK,   /* It will not start until somebody mends something. */
    SB_POD_WAITING, /* It may start, or start again. */
    SB_POD_RUNNING,
} sb_pod_phase;

#define SB_POD_TEXT_SIZE 400
#define SB_POD_UID_SIZE 40

typedef struct {
    sb_pod_phase phase;
    bool spare, deleted;
    json_int_t restarts;
    char uid[SB_POD_UID_SIZE], version[32], address[48];
    char trouble[SB_POD_TEXT_SIZE];  /* Why it does not run. */
    char last_end[SB_POD_TEXT_SIZE]; /* How its container last ended, or "". */
} sb_pod_status;

/* Takes any JSON. */
sb_pod_status sb_pod_status_of(const json_t *pod);
