/* GET /v1/audit and /v1/audit/verify. The files are read on workers. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <time.h>

#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/store/audit.h"
#include "gateway/store/auditread.h"

#define DEFAULT_LIMIT 1000
#define MAX_LIMIT 10000
#define MAX_READERS 8
#define MAX_READERS_PER_TENANT 4
#define MAX_ANSWER_BYTES ((size_t)8 << 30) /* One record of the largest code always fits. */
#define LATEST_UNIX_S 253402300799         /* The end of the year 9999. */

typedef struct reading {
    LIST_ENTRY(reading) entry;
    gw_request *request;
    gw_gateway *gateway;
    char tenant[GW_NAME_SIZE];
    bool verifying, good;
    gw_audit_query query; /* Its texts are the request's. */
    gw_chain known[2];
    kp_buffer body;
    gw_error error;
} reading;

typedef struct {
    LIST_HEAD(, reading) all;
    gw_loop *loop;
} readings;

static void read_files(void *context)
{
    reading *self = context;
    if (self->verifying) {
        gw_audit_verdict verdict;
        self->good = gw_audit_verify(GW_AUDIT_FOLDER, self->known, 2, &verdict, &self->error);
        if (self->good)
            gw_audit_write_verdict(&verdict, &self->body);
        return;
    }
    int64_t next = 0;
    kp_buffer_add_text(&self->body, "{\"records\":");
    self->good = gw_audit_search(GW_AUDIT_FOLDER, &self->query, &self->body, &next, &self->error);
    kp_buffer_format(&self->body, ",\"last_seq\":%" PRId64 ",\"next\":", self->query.through);
    if (next)
        kp_buffer_format(&self->body, "%" PRId64 "}", next);
    else
        kp_buffer_add_text(&self->body, "null}");
}

static void answer(void *context)
{
    reading *self = context;
    LIST_REMOVE(self, entry);
    if (self->verifying)
        gw_audit_hold_files(self->gateway->audit, false);
    if (self->good)
        gw_answer_json(self->request, 200, &self->body);
    else
        gw_answer_error(self->request, &self->error);
    kp_buffer_release(&self->body);
    free(self);
}

static void start_reading(gw_request *request, const reading *plan)
{
    readings *state = gw_request_state(request);
    const gw_caller *caller = gw_request_caller(request);
    size_t all = 0, own = 0;
    reading *self;
    LIST_FOREACH (self, &state->all, entry) {
        all++;
        own += !strcmp(self->tenant, caller->tenant);
    }
    if (own >= MAX_READERS_PER_TENANT || (all >= MAX_READERS && !caller->admin)) {
        gw_request_add_header(request, "Retry-After", "1");
        gw_answer_fail(request, 429, "rate_limited",
                       "Too many requests are reading the audit log. Try again in a moment.");
        return;
    }
    self = gw_alloc(sizeof *self);
    *self = *plan;
    self->request = request;
    self->gateway = gw_request_gateway(request);
    self->body.limit = MAX_ANSWER_BYTES;
    memcpy(self->tenant, caller->tenant, sizeof self->tenant);
    LIST_INSERT_HEAD(&state->all, self, entry);
    if (self->verifying)
        gw_audit_hold_files(self->gateway->audit, true);
    gw_work_run(state->loop, read_files, answer, self);
}

/* A date, or a time of RFC 3339. One with no offset is UTC. */
static bool read_time(const gw_request *request, const char *name, int64_t *out, gw_error *error)
{
    const char *rest = gw_request_query(request, name);
    if (!rest)
        return true;
    struct tm parts = {0};
    int64_t fraction_us = 0;
    rest = strptime(rest, "%Y-%m-%d", &parts);
    if (rest && *rest && strchr("Tt ", *rest))
        rest = strptime(rest + 1, "%T", &parts);
    if (rest && *rest == '.')
        for (int64_t unit_us = 100000; *++rest >= '0' && *rest <= '9'; unit_us /= 10)
            fraction_us += (*rest - '0') * unit_us;
    if (rest && *rest)
        rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &parts);
    if (!rest || *rest)
        return gw_fail(error, 400, "invalid_request",
                       "\"%s\" must be a date or a time, as 2026-01-02 or 2026-01-02T03:04:05Z. "
                       "In a URL, a plus sign is %%2B.",
                       name);
    int64_t offset_s = parts.tm_gmtoff, seconds = timegm(&parts) - offset_s;
    *out = MAX(1, MIN(seconds, LATEST_UNIX_S) * 1000000 + fraction_us);
    return true;
}

static void list_records(gw_request *request)
{
    static const char *const names[] = {"session", "tenant", "event", "since",
                                        "until",   "after",  "limit", NULL};
    const gw_caller *caller = gw_request_caller(request);
    gw_audit_query query = {.through = gw_audit_head(gw_request_gateway(request)->audit).seq,
                            .limit = DEFAULT_LIMIT,
                            .owner = caller->admin ? NULL : caller->tenant,
                            .tenant = gw_request_query(request, "tenant"),
                            .session = gw_request_query(request, "session"),
                            .event = gw_request_query(request, "event")};
    gw_error error;
    if (gw_request_query_check(request, names, &error) &&
        gw_request_query_integer(request, "after", 0, GW_CHAIN_MAX_SEQ, &query.after, &error) &&
        gw_request_query_integer(request, "limit", 1, MAX_LIMIT, &query.limit, &error) &&
        read_time(request, "since", &query.since_unix_us, &error) &&
        read_time(request, "until", &query.until_unix_us, &error))
        start_reading(request, &(reading){.query = query});
    else
        gw_answer_error(request, &error);
}

static void verify(gw_request *request)
{
    static const char *const names[] = {"expect", NULL};
    reading plan = {.verifying = true,
                    .known = {gw_audit_head(gw_request_gateway(request)->audit)}};
    const char *expected = gw_request_query(request, "expect");
    gw_error error;
    if (!gw_request_query_check(request, names, &error))
        gw_answer_error(request, &error);
    else if (expected && !gw_chain_parse(expected, &plan.known[1]))
        gw_answer_fail(request, 400, "invalid_request",
                       "\"expect\" must be SEQ:HASH, as an earlier `head` gave it.");
    else
        start_reading(request, &plan);
}

static void *start(gw_gateway *gateway, gw_error *error)
{
    (void)error;
    readings *state = gw_alloc(sizeof *state);
    state->loop = gateway->loop;
    return state;
}

static void stop(void *context)
{
    readings *state = context;
    if (!LIST_EMPTY(&state->all))
        gw_loop_finish_work(state->loop);
    free(state);
}

static const gw_route routes[] = {
    {.method = "GET", .pattern = "/v1/audit", .handle = list_records},
    {.method = "GET", .pattern = "/v1/audit/verify", .handle = verify, .flags = GW_ROUTE_ADMIN},
    {0},
};

static const gw_route *const tables[] = {routes, NULL};

const gw_door gw_audit_door = {.name = "http", .tables = tables, .start = start, .stop = stop};
