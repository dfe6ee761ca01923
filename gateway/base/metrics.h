/* Counters and histograms for Prometheus. */
#pragma once

#include <stdint.h>

#include "kernelproto/buffer.h"

typedef struct gw_metrics gw_metrics;

typedef enum {
    GW_COUNT_CELLS,            /* By status. */
    GW_COUNT_REQUESTS,         /* By door. */
    GW_COUNT_SESSION_EVENTS,   /* By event: create, delete, hibernate, died... */
    GW_COUNT_DROPPED_MESSAGES, /* By reason. */
    GW_COUNT_EGRESS,           /* By outcome. */
    GW_COUNT_FAILED_LOGINS,    /* By door. */
    GW_COUNT_QUOTA_REFUSALS,   /* By quota. */
    GW_COUNT_AUDIT_RECORDS,    /* By outcome. */
    GW_COUNTERS,
} gw_counter;

typedef enum {
    GW_TIME_CELL,      /* By door. */
    GW_TIME_REQUEST,   /* By door. */
    GW_TIME_START,     /* By source: pool, restore or cold. */
    GW_TIME_OPERATION, /* By operation: fork, hibernate... */
    GW_HISTOGRAMS,
} gw_histogram;

gw_metrics *gw_metrics_new(void);
void gw_metrics_destroy(gw_metrics **metrics_p);
/* `label` is static text, so no peer can make new series. */
void gw_metrics_count(gw_metrics *metrics, gw_counter counter, const char *label);
void gw_metrics_observe(gw_metrics *metrics, gw_histogram histogram, const char *label,
                        int64_t duration_us);

/* Appends them all in Prometheus' text format. */
void gw_metrics_write(const gw_metrics *metrics, kp_buffer *out);
/* Appends the HELP and TYPE lines of cellgate_NAME, for values that are kept elsewhere. */
void gw_metrics_write_family(kp_buffer *out, const char *name, const char *type, const char *help);
