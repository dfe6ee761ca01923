/* The threads behind gw_work_run. Only the loop uses this. */
#pragma once

#include <stdbool.h>

typedef struct gw_workers gw_workers;

gw_workers *gw_workers_new(void);
/* All work must have been collected. */
void gw_workers_destroy(gw_workers **workers_p);
/* Readable when there is something to collect. */
int gw_workers_fd(const gw_workers *workers);
void gw_workers_submit(gw_workers *workers, void (*work)(void *context),
                       void (*done)(void *context), void *context);
void gw_workers_submit_alone(gw_workers *workers, void (*work)(void *context),
                             void (*done)(void *context), void *context);
/* Calls `done` for all that has finished. */
void gw_workers_collect(gw_workers *workers);
bool gw_workers_busy(const gw_workers *workers);
