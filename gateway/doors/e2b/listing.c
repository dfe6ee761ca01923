/* Describing and listing sandboxes. */
#include <curl/curl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/doors/e2b/e2b.h"

bool gw_e2b_is_paused(const gw_session *session)
{
    gw_state state = gw_session_state(session);
    return state == GW_PAUSED || (state == GW_HIBERNATED && gw_e2b_recall(session, "paused"));
}

/* What E2B calls the session's template. */
static const char *template_of(const gw_session *session)
{
    const char *asked = json_string_value(gw_e2b_recall(session, "template"));
    return asked && *asked ? asked : gw_session_facts_of(session)->template_name;
}

static const char *state_of(const gw_session *session)
{
    return gw_e2b_is_paused(session) ? "paused" : "running";
}

void gw_e2b_write_members(gw_session *session, kp_buffer *out)
{
    const gw_session_facts *facts = gw_session_facts_of(session);
    char started[KP_DATE_SIZE], ends[KP_DATE_SIZE];
    kp_date_format(facts->created_unix_us, started);
    /* The protocol cannot say "never". */
    kp_date_format(facts->expires_unix_us
                       ? facts->expires_unix_us
                       : facts->created_unix_us + (int64_t)GW_MAX_SECONDS * 1000000,
                   ends);
    kp_buffer_add_text(out, "\"templateID\":");
    kp_json_write_string(out, kp_span_of(template_of(session)));
    kp_buffer_format(out,
                     ",\"alias\":\"%s\",\"sandboxID\":\"%s\",\"clientID\":\"cellgate\","
                     "\"domain\":\"" GW_E2B_DOMAIN "\","
                     "\"envdVersion\":\"" GW_E2B_ENVD_VERSION "\",\"state\":\"%s\","
                     "\"startedAt\":\"%s\",\"endAt\":\"%s\",\"expiresAt\":null,"
                     "\"pausedRetentionSeconds\":null,\"cpuCount\":%.0f,\"memoryMB\":%lld,"
                     "\"diskSizeMB\":%lld,\"metadata\":",
                     facts->template_name, facts->id, state_of(session), started, ends,
                     ceil(facts->limits.cpus), (long long)facts->limits.memory_mb,
                     (long long)facts->limits.disk_mb);
    kp_buffer_add_text(out, facts->metadata && *facts->metadata ? facts->metadata : "{}");
}

static void write_detail(void *session, kp_buffer *out)
{
    kp_buffer_add_text(out, "{");
    gw_e2b_write_members(session, out);
    kp_buffer_add_text(out, "}");
}

/* The SDKs escape each name and value, and then again as they join them into a form. */
static char *unescape_twice(const char *text, size_t size)
{
    gw_text_auto *form = gw_must(strndup(text, size));
    for (char *plus = form; (plus = strchr(plus, '+'));)
        *plus = ' ';
    char *once = gw_must(curl_easy_unescape(NULL, form, 0, NULL));
    char *twice = gw_must(curl_easy_unescape(NULL, once, 0, NULL));
    char *copy = gw_copy_text(twice);
    curl_free(once);
    curl_free(twice);
    return copy;
}

static bool has_metadata(const gw_session *session, const char *form)
{
    kp_span metadata = kp_span_of(gw_session_facts_of(session)->metadata);
    while (form && *form) {
        size_t pair = strcspn(form, "&"), key = strcspn(form, "=&"), value = key + (key < pair);
        gw_text_auto *name = unescape_twice(form, key);
        gw_text_auto *wanted = unescape_twice(form + value, pair - value);
        if (!kp_json_is(kp_json_get(metadata, name), wanted))
            return false;
        form += pair + (form[pair] == '&');
    }
    return true;
}

static bool has_state(const gw_request *request, const gw_session *session)
{
    bool filtered = false;
    const char *name, *value;
    for (size_t cursor = 0; gw_request_query_next(request, &cursor, &name, &value);) {
        if (strcmp(name, "state") != 0 || !*value)
            continue;
        if (strstr(value, state_of(session)))
            return true;
        filtered = true;
    }
    return !filtered;
}

static bool read_start(const char *text, int64_t *unix_us, gw_error *error)
{
    if (!text)
        return true;
    struct tm time = {0}, zone = {0};
    char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);
    double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;
    if (!rest || !(fraction < 1) || !(rest = strptime(rest, "%z", &zone)) || *rest)
        return gw_fail(error, 400, "invalid_request",
                       "\"startedAfter\" must be a time such as 2026-01-02T03:04:05Z.");
    *unix_us = (timegm(&time) - zone.tm_gmtoff) * 1000000 + llround(fraction * 1e6);
    return true;
}

static bool matches(const gw_request *request, const gw_session *session, int64_t after_us)
{
    const gw_session_facts *facts = gw_session_facts_of(session);
    const char *name = gw_request_query(request, "template");
    return facts->created_unix_us >= after_us && has_state(request, session) &&
           (!name || strcmp(name, template_of(session)) == 0 ||
            strcmp(name, facts->template_name) == 0) &&
           has_metadata(session, gw_request_query(request, "metadata"));
}

static void list(gw_request *request)
{
    gw_error error;
    int64_t after_us = 0;
    if (!read_start(gw_request_query(request, "startedAfter"), &after_us, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    kp_buffer_auto entries = {0};
    for (gw_session *each = NULL;
         (each = gw_session_next(gw_request_gateway(request), gw_request_caller(request), each));) {
        char created_at[KP_DATE_SIZE];
        kp_date_format(gw_session_facts_of(each)->created_unix_us, created_at);
        if (matches(request, each, after_us))
            gw_e2b_page_add(&entries, created_at, gw_session_facts_of(each)->id, each);
    }
    gw_e2b_page_answer(request, &entries, write_detail);
}

static void get_info(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    kp_buffer_auto body = {0};
    write_detail(session, &body);
    gw_answer_json(request, 200, &body);
}

/* No series is kept, so there is one sample, and its CPU share is the mean since the start. */
static void get_metrics(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    const gw_session_facts *facts = gw_session_facts_of(session);
    gw_usage usage = gw_session_usage(session);
    int64_t now_us = gw_unix_us();
    double age_s = fmax((double)(now_us - facts->created_unix_us) / 1e6, 0.001);
    char now[KP_DATE_SIZE];
    kp_date_format(now_us, now);
    kp_buffer_auto body = {0};
    kp_buffer_format(&body,
                     "[{\"timestamp\":\"%s\",\"timestampUnix\":%lld,\"cpuCount\":%.0f,"
                     "\"cpuUsedPct\":%.2f,\"memUsed\":%lld,\"memTotal\":%lld,\"memCache\":0,"
                     "\"diskUsed\":%lld,\"diskTotal\":%lld}]",
                     now, (long long)(now_us / 1000000), ceil(facts->limits.cpus),
                     fmin(100, 100 * usage.cpu_seconds / age_s / facts->limits.cpus),
                     (long long)usage.memory_bytes, (long long)facts->limits.memory_mb << 20,
                     (long long)usage.disk_bytes, (long long)facts->limits.disk_mb << 20);
    gw_answer_json(request, 200, &body);
}

const gw_route gw_e2b_listing_routes[] = {
    {"GET", "/sandboxes", list, 0, NULL},
    {"GET", "/v2/sandboxes", list, 0, NULL},
    {"GET", "/sandboxes/{id}", get_info, 0, NULL},
    {"GET", "/sandboxes/{id}/metrics", get_metrics, 0, NULL},
    {0},
};
