/* cellgate audit */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/lines.h"
#include "gateway/client/cli/sessions.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "gateway/store/auditread.h"
#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"

#define POLL_MS 500

static void add_code(kp_buffer *out, kp_span value)
{
    kp_buffer_auto code = {.limit = GW_REMOTE_MAX_ANSWER_BYTES};
    (void)kp_json_read_string(&code, value); /* Most records have none. */
    /* Indented, so that no line of it can pass for a record. */
    for (kp_span rest = kp_buffer_span(&code), line; rest.size;) {
        const char *end = memchr(rest.data, '\n', rest.size);
        line = kp_span_slice(rest, 0, end ? (size_t)(end - rest.data) : rest.size);
        kp_buffer_add_text(out, "    | ");
        gw_lines_escape(out, line);
        kp_buffer_add_text(out, "\n");
        rest = kp_span_slice(rest, line.size + 1, rest.size);
    }
}

static void print_record(kp_span record)
{
    static const char *const names[] = {"seq",      "time", "event", "tenant",  "session", "actor",
                                        "token_id", "door", "peer",  "details", "code"};
    enum { SEQ, TIME, EVENT, DETAILS = 9, CODE, COUNT };
    kp_span values[COUNT];
    kp_json_pick(record, names, COUNT, values);
    kp_buffer_auto out = {.limit = GW_REMOTE_MAX_ANSWER_BYTES};
    kp_buffer_add(&out, values[SEQ]);
    for (size_t i = TIME; i <= DETAILS; i++) {
        kp_span text = i == DETAILS ? values[i] : kp_json_inside(values[i]);
        if (!text.size || kp_span_is(text, "{}"))
            continue;
        kp_buffer_add_text(&out, " ");
        if (i > EVENT && i < DETAILS)
            kp_buffer_format(&out, "%s=", names[i]);
        gw_lines_escape(&out, text);
    }
    kp_buffer_add_text(&out, "\n");
    add_code(&out, values[CODE]);
    gw_print_plain(stdout, kp_buffer_span(&out));
}

/* Turns an age such as 15m into a time. All else is for the gateway to judge. */
static const char *resolve_age(const char *text, char date[KP_DATE_SIZE])
{
    static const char units[] = "smhd";
    static const int64_t units_s[] = {1, 60, 3600, 86400};
    size_t digits = strspn(text, "0123456789");
    const char *unit = digits && digits < 7 && text[digits] ? strchr(units, text[digits]) : NULL;
    if (!unit || text[digits + 1])
        return text;
    int64_t unix_us = gw_unix_us() - strtoll(text, NULL, 10) * units_s[unit - units] * 1000000;
    kp_date_format(unix_us > 0 ? unix_us : 0, date);
    return date;
}

static void write_filters(const gw_arguments *arguments, kp_buffer *path)
{
    static const char *const names[] = {"since", "until", "session", "tenant", "event"};
    kp_buffer_add_text(path, "/v1/audit?");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = gw_argument(arguments, names[i]);
        char date[KP_DATE_SIZE];
        if (!value)
            continue;
        kp_buffer_format(path, "%s=", names[i]);
        gw_remote_add_name(path, i < 2 ? resolve_age(value, date) : value);
        kp_buffer_add_text(path, "&");
    }
}

/* False once nobody reads the output. */
static bool wait_a_moment(void)
{
    return poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, POLL_MS) <= 0;
}

static int show(const gw_arguments *arguments, bool follow)
{
    gw_error error;
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    if (!remote)
        return gw_cli_fail(arguments, &error);
    kp_buffer_auto path = {0};
    write_filters(arguments, &path);
    size_t filters_size = path.size;
    int64_t after = follow && !gw_argument(arguments, "since") ? GW_CHAIN_MAX_SEQ : 0;
    for (bool reached = false;; reached = true) {
        kp_buffer_auto answer = {.limit = GW_REMOTE_MAX_ANSWER_BYTES};
        kp_buffer_truncate(&path, filters_size);
        kp_buffer_format(&path, "after=%" PRId64, after);
        if (!gw_remote_json(remote, "GET", kp_buffer_span(&path).data, (kp_span){0}, &answer,
                            &error)) {
            /* A follower outlasts a restart of the gateway, and misses nothing. */
            bool passing = error.status == 429 || (follow && reached && error.status == 503);
            if (passing && wait_a_moment())
                continue;
            return gw_cli_fail(arguments, &error);
        }
        kp_span page = kp_json_trim(kp_buffer_span(&answer));
        kp_span records = kp_json_get(page, "records"), record;
        for (size_t cursor = 0; kp_json_next(records, &cursor, NULL, &record);) {
            if (gw_argument(arguments, "json"))
                gw_print_json(record);
            else
                print_record(record);
        }
        if (fflush(stdout) != 0)
            return 1;
        if (!kp_json_read_integer(kp_json_get(page, "next"), &after) &&
            !(follow && kp_json_read_integer(kp_json_get(page, "last_seq"), &after) &&
              wait_a_moment()))
            return 0;
    }
}

static bool get_verdict(const gw_arguments *arguments, const gw_chain *expected, kp_buffer *out,
                        gw_error *error)
{
    const char *folder = gw_argument(arguments, "folder");
    if (folder) {
        gw_audit_verdict verdict;
        if (!gw_audit_verify(folder, expected, 1, &verdict, error))
            return false;
        gw_audit_write_verdict(&verdict, out);
        return verdict.records || *verdict.problem ||
               gw_fail(error, 404, "not_found",
                       "%s holds no records. The log is in gateway/audit in the state folder.",
                       folder);
    }
    char text[GW_CHAIN_TEXT_SIZE], path[sizeof text + 32];
    gw_chain_format(expected, text);
    snprintf(path, sizeof path, "/v1/audit/verify?expect=%s", text);
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, error);
    return remote && gw_remote_json(remote, "GET", path, (kp_span){0}, out, error);
}

static int verify(const gw_arguments *arguments)
{
    gw_chain expected = gw_chain_origin();
    const char *text = gw_argument(arguments, "expect");
    if (text && !gw_chain_parse(text, &expected))
        return gw_cli_misuse(arguments, "--expect takes SEQ:HASH, as an earlier verify printed it");
    gw_error error;
    kp_buffer_auto answer = {0}, shown = {0};
    if (!get_verdict(arguments, &expected, &answer, &error))
        return gw_cli_fail(arguments, &error);
    kp_span verdict = kp_json_trim(kp_buffer_span(&answer));
    bool intact = kp_json_is_true(kp_json_get(verdict, "intact"));
    if (gw_argument(arguments, "json")) {
        kp_buffer_add(&shown, verdict);
    } else if (intact) {
        kp_buffer_add_text(&shown, "The audit log is intact: ");
        kp_buffer_add(&shown, kp_json_get(verdict, "records"));
        kp_buffer_add_text(&shown, " records, up to ");
        kp_buffer_add(&shown, kp_json_inside(kp_json_get(verdict, "head")));
    } else {
        kp_buffer_add_text(&shown, "The audit log is broken. ");
        kp_buffer_add(&shown, kp_json_inside(kp_json_get(verdict, "problem")));
    }
    kp_buffer_add_text(&shown, "\n");
    gw_print_plain(stdout, kp_buffer_span(&shown));
    return intact ? 0 : 1;
}

static int run(const gw_arguments *arguments)
{
    const char *action = arguments->operand_count ? arguments->operands[0] : "show";
    if (!strcmp(action, "verify"))
        return verify(arguments);
    if (gw_argument(arguments, "folder") || gw_argument(arguments, "expect"))
        return gw_cli_misuse(arguments, "--folder and --expect are for verify");
    const char *session = gw_argument(arguments, "session");
    if (session && !gw_cli_session_is_name(kp_span_of(session)))
        return gw_cli_misuse(arguments,
                             "--session takes an id, or its first four or more characters");
    return show(arguments, !strcmp(action, "follow"));
}

const gw_verb gw_verb_audit = {
    .name = "audit",
    .summary = "Show, follow or verify the audit log",
    .synopsis = "[show] [OPTIONS]\nfollow [OPTIONS]\nverify [--expect SEQ:HASH] [--folder DIR]",
    .description =
        "show prints the records, oldest first. follow prints new ones as they are written. A "
        "tenant's token gets only that tenant's.\n"
        "verify checks the hash chain, and exits with 1 if it is broken. It needs the "
        "administrator's token, or --folder. Keep the head that it prints elsewhere: only --expect "
        "can show that the log was cut short or written anew.",
    .actions = "show follow verify",
    .options =
        (const gw_option[]){
            {"session", 's', "SESSION", "only this session's records, also if it is deleted"},
            {"tenant", 0, "NAME", "only this tenant's"},
            {"event", 0, "NAME", "only this event; egress also matches egress.allow"},
            {"since", 0, "TIME", "from this time on: 15m, 2h, 7d, 2026-01-02, or RFC 3339"},
            {"until", 0, "TIME", "before this time"},
            {"expect", 0, "SEQ:HASH", "verify: a record that the log must hold"},
            {"folder", 0, "DIR", "verify: read the files in this folder, with no gateway"},
            GW_OPTION_JSON,
            GW_OPTIONS_REMOTE,
            {0}},
    .examples = "cellgate audit --tenant research --event execute --since 2h\n"
                "cellgate audit follow --json\n"
                "cellgate audit verify",
    .most_operands = 1,
    .run = run,
};
