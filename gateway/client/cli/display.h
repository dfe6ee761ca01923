/* Shows a cell's events as they come: text on the terminal, and plots in files. */
#pragma once

#include "gateway/base/error.h"
#include "kernelproto/span.h"

/* A sandbox must not fill the user's disk. */
#define GW_DISPLAY_MAX_PLOTS 1000
#define GW_DISPLAY_MAX_PLOT_BYTES ((size_t)1 << 30)

/* Start with {.folder = ...}. A NULL folder saves no plots. */
typedef struct {
    const char *folder;
    unsigned last_number, plot_count;
    size_t plot_bytes;
} gw_display;

/* Takes an event of kp_event_write, but leaves errors to the caller. False if standard output is
 * closed, or a plot cannot be saved. */
bool gw_display_event(gw_display *display, kp_span event, gw_error *error);
/* Prints a JSON string: as it is into a file or a pipe, and without control codes to a terminal. */
bool gw_display_string(int fd, kp_span string);
