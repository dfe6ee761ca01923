#include "gateway/base/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"

#define MAX_LABELS 32
#define BUCKETS (sizeof bounds_us / sizeof *bounds_us)

static const int64_t bounds_us[] = {500,     1000,     2500,     5000,     10000,    25000,
                                    50000,   100000,   250000,   500000,   1000000,  2500000,
                                    5000000, 10000000, 30000000, 60000000, 300000000};

typedef struct {
    const char *name, *label, *help;
} description;

static const description counters[GW_COUNTERS] = {
    [GW_COUNT_CELLS] = {"cells_total", "status", "Cells that have ended."},
    [GW_COUNT_REQUESTS] = {"requests_total", "door", "HTTP requests."},
    [GW_COUNT_SESSION_EVENTS] = {"session_events_total", "event", "Events in sessions' lives."},
    [GW_COUNT_DROPPED_MESSAGES] = {"dropped_messages_total", "reason", "Messages not delivered."},
    [GW_COUNT_EGRESS] = {"egress_connections_total", "outcome", "Connections out of sandboxes."},
    [GW_COUNT_FAILED_LOGINS] = {"failed_logins_total", "door", "Requests without a good token."},
    [GW_COUNT_QUOTA_REFUSALS] = {"quota_refusals_total", "quota", "Requests that a quota stopped."},
    [GW_COUNT_AUDIT_RECORDS] = {"audit_records_total", "outcome", "Audit records to be written."},
};

static const description histograms[GW_HISTOGRAMS] = {
    [GW_TIME_CELL] = {"cell_duration_seconds", "door", "How long cells ran."},
    [GW_TIME_REQUEST] = {"request_duration_seconds", "door", "How long HTTP requests took."},
    [GW_TIME_START] = {"session_start_duration_seconds", "source", "How long starts took."},
    [GW_TIME_OPERATION] = {"operation_duration_seconds", "operation",
                           "How long operations on sessions took."},
};

typedef struct {
    const char *label;
    int64_t count, sum_us;
    int64_t buckets[BUCKETS]; /* Not cumulative. */
} series;

/* Each family ends with a NULL label. */
struct gw_metrics {
    series counted[GW_COUNTERS][MAX_LABELS + 1], timed[GW_HISTOGRAMS][MAX_LABELS + 1];
};

gw_metrics *gw_metrics_new(void)
{
    return gw_alloc(sizeof(gw_metrics));
}

void gw_metrics_destroy(gw_metrics **metrics_p)
{
    free(*metrics_p);
    *metrics_p = NULL;
}

static series *find(series *family, const char *label)
{
    size_t i = 0;
    while (i < MAX_LABELS - 1 && family[i].label && strcmp(family[i].label, label) != 0)
        i++;
    if (!family[i].label)
        family[i].label = i < MAX_LABELS - 1 ? label : "(other)";
    return &family[i];
}

void gw_metrics_count(gw_metrics *metrics, gw_counter counter, const char *label)
{
    find(metrics->counted[counter], label)->count++;
}

void gw_metrics_observe(gw_metrics *metrics, gw_histogram histogram, const char *label,
                        int64_t duration_us)
{
    series *found = find(metrics->timed[histogram], label);
    found->count++;
    found->sum_us += duration_us > 0 ? duration_us : 0;
    size_t i = 0;
    while (i < BUCKETS && duration_us > bounds_us[i])
        i++;
    if (i < BUCKETS)
        found->buckets[i]++;
}

void gw_metrics_write_family(kp_buffer *out, const char *name, const char *type, const char *help)
{
    kp_buffer_format(out, "# HELP cellgate_%s %s\n# TYPE cellgate_%s %s\n", name, help, name, type);
}

static void start_sample(kp_buffer *out, const description *family, const char *suffix,
                         const series *one)
{
    kp_buffer_format(out, "cellgate_%s%s{%s=\"%s\"", family->name, suffix, family->label,
                     one->label);
}

static void write_histogram(kp_buffer *out, const description *family, const series *one)
{
    int64_t so_far = 0;
    for (size_t i = 0; i < BUCKETS; i++) {
        so_far += one->buckets[i];
        start_sample(out, family, "_bucket", one);
        kp_buffer_format(out, ",le=\"%g\"} %" PRId64 "\n", (double)bounds_us[i] / 1e6, so_far);
    }
    start_sample(out, family, "_bucket", one);
    kp_buffer_format(out, ",le=\"+Inf\"} %" PRId64 "\n", one->count);
    start_sample(out, family, "_sum", one);
    kp_buffer_format(out, "} %.6f\n", (double)one->sum_us / 1e6);
    start_sample(out, family, "_count", one);
    kp_buffer_format(out, "} %" PRId64 "\n", one->count);
}

void gw_metrics_write(const gw_metrics *metrics, kp_buffer *out)
{
    for (size_t i = 0; i < GW_COUNTERS; i++) {
        gw_metrics_write_family(out, counters[i].name, "counter", counters[i].help);
        for (const series *one = metrics->counted[i]; one->label; one++) {
            start_sample(out, &counters[i], "", one);
            kp_buffer_format(out, "} %" PRId64 "\n", one->count);
        }
    }
    for (size_t i = 0; i < GW_HISTOGRAMS; i++) {
        gw_metrics_write_family(out, histograms[i].name, "histogram", histograms[i].help);
        for (const series *one = metrics->timed[i]; one->label; one++)
            write_histogram(out, &histograms[i], one);
    }
}
