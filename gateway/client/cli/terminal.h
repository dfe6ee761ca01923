/* What the client verbs show to a person. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "kernelproto/span.h"

/* Prints a peer's text with "?" for each control character but newline and tab, so that it cannot
 * command the terminal. */
void gw_print_plain(FILE *to, kp_span text);
/* Prints JSON that has no line feed on standard output, as one line for any reader. */
void gw_print_json(kp_span json);

/* A progress bar on standard error, if that is a terminal. Start with {.label = ...}; a NULL label
 * shows nothing. */
typedef struct {
    const char *label;
    int64_t started_us, drawn_us;
    int64_t done, total; /* Bytes. A total of zero or less is unknown. */
} gw_progress;

void gw_progress_update(gw_progress *progress, int64_t done, int64_t total);
void gw_progress_end(gw_progress *progress);
