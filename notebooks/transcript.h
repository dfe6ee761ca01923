/* A notebook of cells that have already run, written one by one. */
#pragma once

#include "notebooks/kernel.h"

/* Start with the members zero. */
typedef struct {
    kp_buffer json;
    size_t cells;
} nb_transcript;

typedef struct {
    kp_span code;   /* Plain text. */
    kp_span result; /* An execution result, as strict JSON. */
    kp_span door;
    int64_t ended_unix_us;
} nb_past_cell;

/* If `omitted` cells are no longer known, the first cell says so. */
void nb_transcript_begin(nb_transcript *transcript, const nb_kernel *kernel, const char *session,
                         int64_t omitted);
void nb_transcript_add(nb_transcript *transcript, const nb_past_cell *cell);
void nb_transcript_end(nb_transcript *transcript);
