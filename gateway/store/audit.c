/* A record is one write into the page cache. Syncing and deleting happen on workers. */
#include "gateway/store/audit.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/fields.h"
#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/config/config.h"
#include "gateway/store/disk.h"
#include "gateway/store/segments.h"

#define SYNC_DELAY_MS 1000
#define MAX_SEGMENT_BYTES ((int64_t)16 << 20)
/* Retention deletes whole files, so one holds at most this share of the size or of the age. */
#define SEGMENT_SHARE 16
#define MAX_REVIEW_MS 60000
/* Escaping makes a byte of code six at most. */
#define LINE_BYTES_PER_MESSAGE_BYTE 8

struct gw_audit {
    gw_gateway *gateway;
    gw_chain head;
    gw_segments segments;
    int64_t total_bytes;
    int fd;                 /* Of the last segment, or -1 if the next record starts one. */
    int64_t opened_unix_us; /* Of that descriptor. */
    bool torn;              /* Part of a record may follow the last whole one. */
    bool failing, full, closing;
    unsigned syncs, holds;
    int64_t pruning; /* The segment being deleted, or zero. */
    int prune_cause;
    gw_timer sync_timer, review_timer;
};

typedef struct {
    gw_audit *audit;
    int fd, cause;
    int64_t first_seq;
} sync_job;

static gw_segment *last_segment(const gw_audit *audit)
{
    return &audit->segments.items[audit->segments.count - 1];
}

static int64_t budget_bytes(const gw_audit *audit)
{
    return audit->gateway->config->audit_max_mb << 20;
}

static int sync_file(int fd)
{
    struct stat facts;
    if (fdatasync(fd) < 0 || fstat(fd, &facts) < 0)
        return errno;
    int folder = open(GW_AUDIT_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        (void)fsync(folder); /* For the file's name. Some file systems do not offer it. */
        close(folder);
    }
    return facts.st_nlink ? 0 : ENOENT;
}

static void sync_and_close(void *context)
{
    sync_job *job = context;
    job->cause = sync_file(job->fd);
    close(job->fd);
}

static void leave_segment(gw_audit *audit);

static void synced(void *context)
{
    sync_job *job = context;
    gw_audit *audit = job->audit;
    audit->syncs--;
    bool current = audit->fd >= 0 && last_segment(audit)->first_seq == job->first_seq;
    if (job->cause && (current || job->cause != ENOENT))
        gw_log(GW_LOG_ERROR, "audit.sync_failed", "cause", strerror(job->cause));
    /* More records in a file that was deleted, or that the disk has lost, would be lost too. */
    if (job->cause && current)
        leave_segment(audit);
    free(job);
}

static void start_sync(gw_audit *audit, int fd)
{
    sync_job *job = gw_alloc(sizeof *job);
    *job = (sync_job){.audit = audit, .fd = fd, .first_seq = last_segment(audit)->first_seq};
    audit->syncs++;
    gw_work_run(audit->gateway->loop, sync_and_close, synced, job);
}

static void sync_due(void *context)
{
    gw_audit *audit = context;
    if (audit->fd < 0)
        return;
    int copy = audit->syncs ? -1 : fcntl(audit->fd, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0)
        start_sync(audit, copy);
    else
        gw_timer_start(&audit->sync_timer, SYNC_DELAY_MS);
}

/* The head goes to the log, so that a copy of it is kept where this process cannot change it. */
static void leave_segment(gw_audit *audit)
{
    if (audit->fd < 0)
        return;
    char head[GW_CHAIN_TEXT_SIZE];
    gw_chain_format(&audit->head, head);
    gw_log(GW_LOG_INFO, "audit.head", "head", head);
    start_sync(audit, audit->fd);
    audit->fd = -1;
}

static int start_segment(gw_audit *audit)
{
    char path[PATH_MAX];
    gw_segment_path(GW_AUDIT_FOLDER, audit->head.seq + 1, path);
    (void)mkdir(GW_AUDIT_FOLDER, 0700); /* If it is missing after this, the open says so. */
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return errno;
    leave_segment(audit);
    /* One that never got its first record has this name already. */
    if (!audit->segments.count || last_segment(audit)->first_seq != audit->head.seq + 1)
        gw_segments_add(&audit->segments, (gw_segment){.first_seq = audit->head.seq + 1});
    audit->fd = fd;
    audit->opened_unix_us = gw_unix_us();
    return 0;
}

/* Zero or errno. A failure leaves no part of the line for another to follow. */
static int append(gw_audit *audit, kp_span line, int64_t now_unix_us)
{
    if (audit->torn && audit->fd >= 0 && ftruncate(audit->fd, last_segment(audit)->bytes) < 0)
        return errno;
    audit->torn = false;
    if (audit->fd < 0 ||
        last_segment(audit)->bytes >= MIN(MAX_SEGMENT_BYTES, budget_bytes(audit) / SEGMENT_SHARE)) {
        int cause = start_segment(audit);
        if (audit->fd < 0) /* Otherwise the old file grows a little more. */
            return cause;
    }
    gw_segment *segment = last_segment(audit);
    for (size_t done = 0; done < line.size;) {
        ssize_t written =
            pwrite(audit->fd, line.data + done, line.size - done, segment->bytes + (off_t)done);
        if (written <= 0) {
            int cause = written < 0 ? errno : EIO;
            audit->torn = done > 0 && ftruncate(audit->fd, segment->bytes) < 0;
            return cause;
        }
        done += (size_t)written;
    }
    segment->bytes += (int64_t)line.size;
    segment->modified_unix_us = now_unix_us;
    audit->total_bytes += (int64_t)line.size;
    return 0;
}

static void add_member(kp_buffer *line, const char *name, const char *text)
{
    kp_buffer_format(line, ",\"%s\":", name);
    if (text && *text)
        kp_json_write_string(line, kp_span_of(text));
    else
        kp_buffer_add_text(line, "null");
}

static int write_record(gw_audit *audit, const gw_audit_entry *entry)
{
    size_t most = (size_t)audit->gateway->config->max_message_mb << 20;
    kp_buffer_auto line = {.limit = MAX(most, entry->code.size) * LINE_BYTES_PER_MESSAGE_BYTE};
    int64_t now_unix_us = gw_unix_us();
    gw_chain_begin(&audit->head, now_unix_us, &line);
    add_member(&line, "event", entry->event);
    add_member(&line, "tenant", entry->tenant ? entry->tenant : entry->caller->tenant);
    add_member(&line, "session", entry->session);
    add_member(&line, "actor", entry->caller->tenant);
    add_member(&line, "token_id", entry->caller->token_id);
    add_member(&line, "door", entry->caller->door);
    add_member(&line, "peer", entry->caller->peer);
    kp_buffer_add_text(&line, entry->details ? ",\"details\":" : ",\"details\":{}");
    if (entry->details)
        gw_json_write(&line, entry->details);
    if (entry->code.size) {
        kp_buffer_add_text(&line, ",\"code\":");
        kp_json_write_string(&line, entry->code);
    }
    gw_chain next = gw_chain_seal(&audit->head, &line);
    int cause = line.status ? ENOMEM : append(audit, kp_buffer_span(&line), now_unix_us);
    if (cause)
        return cause;
    audit->head = next;
    if (!gw_timer_is_running(&audit->sync_timer))
        gw_timer_start(&audit->sync_timer, SYNC_DELAY_MS);
    return 0;
}

static int write_own_record(gw_audit *audit, const char *event, const char *name, int64_t value)
{
    json_auto_t *details = json_pack("{sI}", name, (json_int_t)value);
    return write_record(audit,
                        &(gw_audit_entry){.event = event, .caller = GW_SELF, .details = details});
}

static void delete_segment(void *context)
{
    gw_audit *audit = context;
    char path[PATH_MAX];
    gw_segment_path(GW_AUDIT_FOLDER, audit->pruning, path);
    audit->prune_cause = unlink(path) < 0 && errno != ENOENT ? errno : 0;
}

static void prune(gw_audit *audit);

static void segment_deleted(void *context)
{
    gw_audit *audit = context;
    gw_segments *segments = &audit->segments;
    audit->pruning = 0;
    if (audit->prune_cause) {
        gw_log(GW_LOG_ERROR, "audit.prune_failed", "cause", strerror(audit->prune_cause));
        return;
    }
    audit->total_bytes -= segments->items[0].bytes;
    memmove(segments->items, segments->items + 1, --segments->count * sizeof *segments->items);
    prune(audit);
}

/* One file at a time, oldest first, and each after a record that vouches for the gap. */
static void prune(gw_audit *audit)
{
    const gw_config *config = audit->gateway->config;
    if (audit->pruning || audit->prune_cause || !audit->segments.count)
        return;
    gw_segment oldest = audit->segments.items[0];
    double age_s = (double)(gw_unix_us() - oldest.modified_unix_us) / 1e6;
    bool over = audit->total_bytes > budget_bytes(audit);
    bool expired = config->audit_max_age_s > 0 && age_s > config->audit_max_age_s;
    bool protected = config->audit_min_age_s > 0 && age_s < config->audit_min_age_s;
    audit->full = over && protected;
    if (protected || !(over || expired) || audit->holds || audit->closing)
        return;
    if (audit->segments.count == 1 && !oldest.bytes)
        return;
    if (audit->segments.count == 1)
        leave_segment(audit);
    int64_t through =
        audit->segments.count > 1 ? audit->segments.items[1].first_seq - 1 : audit->head.seq;
    if (write_own_record(audit, GW_CHAIN_PRUNE_EVENT, "through", through))
        return;
    audit->pruning = oldest.first_seq;
    gw_work_run(audit->gateway->loop, delete_segment, segment_deleted, audit);
}

static void review(void *context)
{
    gw_audit *audit = context;
    int64_t span_ms = (int64_t)(audit->gateway->config->audit_max_age_s * 1000 / SEGMENT_SHARE);
    if (span_ms && gw_unix_us() - audit->opened_unix_us >= span_ms * 1000)
        leave_segment(audit);
    if (!audit->pruning)
        audit->prune_cause = 0;
    prune(audit);
    gw_timer_start(&audit->review_timer, span_ms ? MIN(span_ms, MAX_REVIEW_MS) : MAX_REVIEW_MS);
}

bool gw_audit_write(gw_audit *audit, const gw_audit_entry *entry, gw_error *error)
{
    if (audit->full)
        prune(audit);
    bool refused = audit->full;
    int cause = refused ? EDQUOT : write_record(audit, entry);
    json_decref(entry->details);
    gw_metrics_count(audit->gateway->metrics, GW_COUNT_AUDIT_RECORDS, cause ? "failed" : "written");
    const char *why = refused ? "records younger than audit_min_age fill audit_max_mb"
                      : cause ? strerror(cause)
                              : NULL;
    if (audit->failing != (cause != 0))
        gw_log(cause ? GW_LOG_ERROR : GW_LOG_INFO, cause ? "audit.failing" : "audit.recovered",
               "cause", why);
    audit->failing = cause != 0;
    if (!cause && audit->total_bytes > budget_bytes(audit))
        prune(audit);
    if (cause && error)
        gw_fail(error, 503, "audit_unavailable",
                "Nothing was done, because the audit record could not be written: %s. The "
                "operator must make room for the audit log, in the gateway's state folder.",
                why);
    return !cause;
}

gw_chain gw_audit_head(const gw_audit *audit)
{
    return audit->head;
}

void gw_audit_hold_files(gw_audit *audit, bool held)
{
    audit->holds = held ? audit->holds + 1 : audit->holds - 1;
    prune(audit);
}

/* Moves the head to a file's last record, and gives the size of its whole lines. Damaged lines
 * stay, as evidence, and each keeps its number. */
static bool replay(gw_audit *audit, const gw_segment *segment, int64_t *whole, gw_error *error)
{
    gw_segment_auto reader = {0};
    int result = gw_segment_open(&reader, GW_AUDIT_FOLDER, segment->first_seq);
    audit->head.seq = segment->first_seq - 1;
    for (kp_span line; result >= 0 && (result = gw_segment_next(&reader, &line)) > 0;) {
        gw_chain_record record;
        bool good = gw_chain_read(line, &record) && gw_chain_is_intact(line);
        if (good && record.version > GW_CHAIN_VERSION)
            return gw_fail(error, 500, "storage_failed",
                           "The audit log has format %" PRId64 ", and this cellgate writes %d. Run "
                           "the newer cellgate that wrote it, or use another state folder.",
                           record.version, GW_CHAIN_VERSION);
        if (good && record.self.seq > audit->head.seq)
            audit->head = record.self;
        else
            audit->head.seq++;
    }
    *whole = reader.offset;
    return result == 0 || gw_fail_disk(error, "the audit log", -result);
}

static bool resume(gw_audit *audit, gw_error *error)
{
    gw_segment *last = last_segment(audit);
    int64_t whole = 0, before = 0;
    if (!replay(audit, last, &whole, error) ||
        (!whole && audit->segments.count > 1 && !replay(audit, last - 1, &before, error)))
        return false;
    audit->head.seq = MAX(audit->head.seq, last->first_seq - 1);
    char path[PATH_MAX];
    gw_segment_path(GW_AUDIT_FOLDER, last->first_seq, path);
    audit->fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (audit->fd < 0)
        return gw_fail_disk(error, path, errno);
    audit->opened_unix_us = last->modified_unix_us;
    /* The write of an unfinished line never returned, so what it describes never began. */
    int64_t unfinished = last->bytes - whole;
    last->bytes = whole;
    for (size_t i = 0; i < audit->segments.count; i++)
        audit->total_bytes += audit->segments.items[i].bytes;
    audit->torn = unfinished > 0;
    if (unfinished > 0) /* On a full disk, the next record reports the failure. */
        (void)write_own_record(audit, "audit.repair", "unfinished_bytes", unfinished);
    return true;
}

gw_audit *gw_audit_open(gw_gateway *gateway, gw_error *error)
{
    gw_audit *audit = gw_alloc(sizeof *audit);
    *audit = (gw_audit){.gateway = gateway, .head = gw_chain_origin(), .fd = -1};
    gw_timer_init(&audit->sync_timer, gateway->loop, sync_due, audit);
    gw_timer_init(&audit->review_timer, gateway->loop, review, audit);
    int result = mkdir(GW_AUDIT_FOLDER, 0700) < 0 && errno != EEXIST
                     ? -errno
                     : gw_segments_list(GW_AUDIT_FOLDER, &audit->segments);
    if (result < 0)
        gw_fail_disk(error, "the audit log", -result);
    if (result < 0 || (audit->segments.count && !resume(audit, error)))
        gw_audit_destroy(&audit);
    else
        review(audit);
    return audit;
}

void gw_audit_destroy(gw_audit **audit_p)
{
    gw_audit *audit = *audit_p;
    if (!audit)
        return;
    audit->closing = true;
    gw_timer_stop(&audit->review_timer);
    /* Work that ends here may still write a record. */
    do {
        leave_segment(audit);
        gw_loop_finish_work(audit->gateway->loop);
    } while (audit->fd >= 0);
    gw_timer_stop(&audit->sync_timer);
    gw_segments_release(&audit->segments);
    free(audit);
    *audit_p = NULL;
}
