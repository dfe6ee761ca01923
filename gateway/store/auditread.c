#include "gateway/store/auditread.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "gateway/store/segments.h"
#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"

/* A file's time comes from a coarser clock than a record's. */
#define FILE_TIME_SLACK_US 2000000

typedef struct {
    const gw_audit_query *query;
    char since[KP_DATE_SIZE], until[KP_DATE_SIZE];
    kp_buffer *out;
    int64_t found, bytes_read, last_seq;
    bool done, more;
} search;

static bool fail(gw_error *error, int result)
{
    return gw_fail(error, 500, "storage_failed", "The audit log cannot be read: %s.",
                   strerror(-result));
}

static bool is_wanted(kp_span value, const char *wanted)
{
    return !wanted || kp_span_is(value, wanted);
}

static bool has_prefix(kp_span value, const char *prefix)
{
    return !prefix ||
           kp_span_is(kp_span_slice(value, 0, *prefix ? strlen(prefix) : value.size), prefix);
}

static bool matches(const search *self, const gw_chain_record *record)
{
    const gw_audit_query *query = self->query;
    kp_span event = record->event;
    size_t size = query->event ? strlen(query->event) : event.size;
    event.size = size < event.size && event.data[size] == '.' ? size : event.size;
    return is_wanted(record->tenant, query->owner) && is_wanted(record->tenant, query->tenant) &&
           has_prefix(record->session, query->session) && is_wanted(event, query->event) &&
           strncmp(record->time.data, self->since, record->time.size) >= 0 &&
           (!query->until_unix_us ||
            strncmp(record->time.data, self->until, record->time.size) < 0);
}

static void consider(search *self, kp_span line)
{
    const gw_audit_query *query = self->query;
    gw_chain_record record;
    self->bytes_read += (int64_t)line.size;
    if (!gw_chain_read(line, &record) || record.self.seq <= self->last_seq ||
        record.self.seq > query->through)
        return;
    bool strict = false;
    if (matches(self, &record) && kp_json_check(line, &strict) == KP_OK && strict) {
        if (self->found == query->limit || self->out->size > GW_AUDIT_PAGE_BYTES) {
            self->done = self->more = true;
            return;
        }
        kp_buffer_add_text(self->out, self->found++ ? "," : "");
        kp_buffer_add(self->out, line);
    }
    self->last_seq = record.self.seq;
    self->more = self->last_seq < query->through && self->bytes_read > GW_AUDIT_SEARCH_BYTES;
    self->done = self->more || self->last_seq == query->through;
}

static int search_segment(search *self, const char *folder, const gw_segment *segment)
{
    gw_segment_auto reader = {0};
    int result = gw_segment_open(&reader, folder, segment->first_seq);
    if (result < 0)
        return result == -ENOENT ? 0 : result; /* Retention took it. */
    result = gw_segment_seek(&reader, segment, self->last_seq);
    for (kp_span line;
         result >= 0 && !self->done && (result = gw_segment_next(&reader, &line)) > 0;)
        consider(self, line);
    return result;
}

bool gw_audit_search(const char *folder, const gw_audit_query *query, kp_buffer *out, int64_t *next,
                     gw_error *error)
{
    search self = {.query = query, .out = out, .last_seq = query->after};
    self.done = query->after >= query->through;
    kp_date_format(query->since_unix_us, self.since);
    kp_date_format(query->until_unix_us, self.until);
    gw_segments_auto segments = {0};
    int result = gw_segments_list(folder, &segments);
    kp_buffer_add_text(out, "[");
    for (size_t i = 0; i < segments.count && result >= 0 && !self.done; i++) {
        const gw_segment *segment = &segments.items[i];
        if ((i + 1 == segments.count || segment[1].first_seq > query->after + 1) &&
            segment->modified_unix_us + FILE_TIME_SLACK_US >= query->since_unix_us)
            result = search_segment(&self, folder, segment);
    }
    kp_buffer_add_text(out, "]");
    *next = self.more ? self.last_seq : 0;
    return result >= 0 || fail(error, result);
}

typedef struct {
    const gw_chain *known;
    size_t known_count;
    gw_audit_verdict verdict;
    int64_t pruned_through;
} check;

#define REPORT(self, ...)                                                                          \
    snprintf((self)->verdict.problem, sizeof(self)->verdict.problem, __VA_ARGS__)

static const char *find_fault(const check *self, kp_span line, gw_chain_record *record)
{
    const gw_audit_verdict *verdict = &self->verdict;
    if (!gw_chain_read(line, record))
        return "is not a record";
    if (!gw_chain_is_intact(line))
        return "was changed: its hash does not match";
    if (record->version != GW_CHAIN_VERSION)
        return "has a format that this cellgate does not know";
    if (verdict->records && record->self.seq != verdict->head.seq + 1)
        return "is out of sequence: records before it were removed, added or moved";
    if ((verdict->records || record->self.seq == 1) &&
        !kp_span_is(record->prev, verdict->head.hash))
        return "does not link to the record before it, so one of them was replaced";
    for (size_t i = 0; i < self->known_count; i++)
        if (self->known[i].seq == record->self.seq &&
            strcmp(self->known[i].hash, record->self.hash) != 0)
            return "is not the record that was expected, so the log was written anew";
    return NULL;
}

static int verify_segment(check *self, const char *folder, const gw_segment *segment)
{
    gw_audit_verdict *verdict = &self->verdict;
    gw_segment_auto reader = {0};
    int result = gw_segment_open(&reader, folder, segment->first_seq);
    if (result < 0)
        return result == -ENOENT && !verdict->records ? 0 : result;
    kp_span line;
    for (size_t number = 1; (result = gw_segment_next(&reader, &line)) > 0; number++) {
        gw_chain_record record;
        const char *fault = find_fault(self, line, &record);
        /* Searches go by the names, so a renamed file could hide records from them. */
        if (!fault && number == 1 && record.self.seq != segment->first_seq)
            fault = "is not the record that the file is named for";
        if (fault) {
            REPORT(self, "Line %zu of %016" PRId64 ".jsonl %s.", number, segment->first_seq, fault);
            return 0;
        }
        if (!verdict->records++)
            verdict->first_seq = record.self.seq;
        verdict->head = record.self;
        int64_t through;
        if (kp_span_is(record.event, GW_CHAIN_PRUNE_EVENT) &&
            kp_json_read_integer(kp_json_get(kp_json_get(line, "details"), "through"), &through) &&
            through > self->pruned_through)
            self->pruned_through = through;
    }
    return result;
}

bool gw_audit_verify(const char *folder, const gw_chain *known, size_t known_count,
                     gw_audit_verdict *out, gw_error *error)
{
    check self = {known, known_count, {.head = gw_chain_origin()}, 0};
    const gw_audit_verdict *verdict = &self.verdict;
    gw_segments_auto segments = {0};
    int result = gw_segments_list(folder, &segments);
    for (size_t i = 0; i < segments.count && result >= 0 && !*verdict->problem; i++)
        result = verify_segment(&self, folder, &segments.items[i]);
    if (result < 0)
        return fail(error, result);
    if (!*verdict->problem && verdict->first_seq - 1 > self.pruned_through)
        REPORT(&self,
               "Records %" PRId64 " to %" PRId64 " are gone, and retention did not take them.",
               self.pruned_through + 1, verdict->first_seq - 1);
    for (size_t i = 0; i < known_count && !*verdict->problem; i++)
        if (known[i].seq > verdict->head.seq)
            REPORT(&self, "The log ends at record %" PRId64 ", and it had reached %" PRId64 ".",
                   verdict->head.seq, known[i].seq);
    *out = *verdict;
    return true;
}

void gw_audit_write_verdict(const gw_audit_verdict *verdict, kp_buffer *out)
{
    char head[GW_CHAIN_TEXT_SIZE];
    gw_chain_format(&verdict->head, head);
    kp_buffer_format(out,
                     "{\"intact\":%s,\"records\":%" PRId64 ",\"first_seq\":%" PRId64
                     ",\"head\":\"%s\",\"problem\":",
                     *verdict->problem ? "false" : "true", verdict->records, verdict->first_seq,
                     head);
    if (*verdict->problem)
        kp_json_write_string(out, kp_span_of(verdict->problem));
    kp_buffer_add_text(out, *verdict->problem ? "}" : "null}");
}
