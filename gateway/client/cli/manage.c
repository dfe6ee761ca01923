/* The verbs new, ls, rm, fork, pause, resume and hibernate. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/bounds.h"
#include "gateway/client/cli/sessions.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "kernelproto/rawjson.h"

#define CELL_SIZE 80
#define SECONDS_OF_DATE 19

/* A string's text or a number's digits, or "-". */
static const char *cell_text(kp_span value, char out[CELL_SIZE])
{
    if (kp_json_type_of(value) == KP_JSON_NUMBER)
        snprintf(out, CELL_SIZE, "%.*s", (int)value.size, value.data);
    else if (!kp_json_read_name(value, out, CELL_SIZE))
        return "-";
    return out;
}

static void print_table(kp_span sessions)
{
    static const char layout[] = "%-36s  %-10s  %-12s  %9s  %.*s%s\n";
    kp_buffer_auto table = {0};
    kp_buffer_format(&table, layout, "ID", "STATE", "TEMPLATE", "MEMORY MB", SECONDS_OF_DATE,
                     "LAST ACTIVITY", "");
    kp_span each;
    for (size_t cursor = 0; kp_json_next(sessions, &cursor, NULL, &each);) {
        char cells[5][CELL_SIZE];
        kp_buffer_format(&table, layout, cell_text(kp_json_get(each, "id"), cells[0]),
                         cell_text(kp_json_get(each, "state"), cells[1]),
                         cell_text(kp_json_get(each, "template"), cells[2]),
                         cell_text(kp_json_get(kp_json_get(each, "usage"), "memory_mb"), cells[3]),
                         SECONDS_OF_DATE, cell_text(kp_json_get(each, "last_activity"), cells[4]),
                         "Z");
    }
    gw_print_plain(stdout, kp_buffer_span(&table));
}

/* Prints {"sessions": ...} for --json, or else the ids. Returns the exit code. */
static int print_sessions(const gw_arguments *arguments, kp_span sessions)
{
    if (gw_argument(arguments, "json")) {
        kp_buffer_auto line = {0};
        kp_buffer_format(&line, "{\"sessions\":%.*s}", (int)sessions.size, sessions.data);
        gw_print_json(kp_buffer_span(&line));
        return EXIT_SUCCESS;
    }
    kp_span each;
    for (size_t cursor = 0; kp_json_next(sessions, &cursor, NULL, &each);) {
        char id[KP_UUID_SIZE];
        gw_error error;
        if (!gw_cli_session_id(each, id, &error))
            return gw_cli_fail(arguments, &error);
        puts(id);
    }
    return EXIT_SUCCESS;
}

static int run_new(const gw_arguments *arguments)
{
    gw_error error;
    kp_buffer_auto request = {0}, answer = {0};
    if (!gw_cli_session_request(arguments, 0, &request, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    char id[KP_UUID_SIZE];
    if (!remote ||
        !gw_remote_json(remote, "POST", "/v1/sessions", kp_buffer_span(&request), &answer,
                        &error) ||
        !gw_cli_session_id(kp_buffer_span(&answer), id, &error))
        return gw_cli_fail(arguments, &error);
    kp_span shown =
        gw_argument(arguments, "json") ? kp_json_trim(kp_buffer_span(&answer)) : kp_span_of(id);
    gw_print_json(shown);
    return EXIT_SUCCESS;
}

static int run_ls(const gw_arguments *arguments)
{
    gw_error error;
    kp_buffer_auto list = {0};
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    if (!remote || !gw_cli_session_list(remote, &list, &error))
        return gw_cli_fail(arguments, &error);
    if (gw_argument(arguments, "json") || gw_argument(arguments, "quiet"))
        return print_sessions(arguments, kp_buffer_span(&list));
    print_table(kp_buffer_span(&list));
    return EXIT_SUCCESS;
}

static int run_fork(const gw_arguments *arguments)
{
    gw_error error;
    double count = 1;
    if (!gw_argument_number(arguments, "count", 1, GW_MAX_FORKS, &count, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    kp_buffer_auto request = {0}, answer = {0};
    kp_buffer_format(&request, "{\"count\":%g}", count);
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    char id[KP_UUID_SIZE];
    if (!remote || !gw_cli_session_find(remote, arguments->operands[0], id, &error) ||
        !gw_cli_session_call(remote, "POST", id, "/fork", kp_buffer_span(&request), &answer,
                             &error))
        return gw_cli_fail(arguments, &error);
    return print_sessions(arguments,
                          kp_json_get(kp_json_trim(kp_buffer_span(&answer)), "sessions"));
}

/* Appends the session as it is afterwards. The verb's name is that of the route. */
static bool act(const gw_remote *remote, const gw_verb *verb, const char *name, kp_buffer *out,
                gw_error *error)
{
    char id[KP_UUID_SIZE], suffix[32];
    snprintf(suffix, sizeof suffix, "/%s", verb->name);
    if (!gw_cli_session_find(remote, name, id, error))
        return false;
    if (verb != &gw_verb_rm)
        return gw_cli_session_call(remote, "POST", id, suffix, KP_SPAN(""), out, error);
    kp_buffer_format(out, "{\"id\":\"%s\"}", id);
    return gw_cli_session_call(remote, "DELETE", id, "", KP_SPAN(""), NULL, error);
}

/* One session's failure does not hold up the rest. */
static int run_on_each(const gw_arguments *arguments)
{
    gw_error error;
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    if (!remote)
        return gw_cli_fail(arguments, &error);
    int code = EXIT_SUCCESS;
    kp_buffer_auto done = {0};
    kp_buffer_add_text(&done, "[");
    for (int i = 0; i < arguments->operand_count; i++) {
        kp_buffer_auto session = {0};
        if (act(remote, arguments->verb, arguments->operands[i], &session, &error)) {
            kp_buffer_add_text(&done, done.size > 1 ? "," : "");
            kp_json_write_line(&done, kp_json_trim(kp_buffer_span(&session)));
        } else {
            code = gw_cli_fail(arguments, &error);
        }
    }
    kp_buffer_add_text(&done, "]");
    return print_sessions(arguments, kp_buffer_span(&done)) | code;
}

const gw_verb gw_verb_new = {
    .name = "new",
    .summary = "Start a session and print its id",
    .synopsis = "[OPTIONS]",
    .description = "Other verbs take the id, or its first four or more characters.",
    .options = (const gw_option[]){GW_OPTIONS_NEW_SESSION,
                                   {"idle-timeout", 0, "SECONDS", "delete it when idle that long"},
                                   {"ttl", 0, "SECONDS", "delete it at that age"},
                                   GW_OPTION_JSON,
                                   GW_OPTIONS_REMOTE,
                                   {0}},
    .examples = "id=$(cellgate new)\n"
                "cellgate new --memory-mb 4096 --env TZ=UTC --ttl 3600",
    .run = run_new,
};

const gw_verb gw_verb_ls = {
    .name = "ls",
    .summary = "List sessions",
    .synopsis = "[--quiet | --json]",
    .description = "The oldest comes first. The operator's token sees those of every tenant.",
    .options =
        (const gw_option[]){
            {"quiet", 'q', NULL, "print only the ids"}, GW_OPTION_JSON, GW_OPTIONS_REMOTE, {0}},
    .examples = "cellgate ls\n"
                "cellgate ls --json | jq '.sessions[].usage'",
    .run = run_ls,
};

const gw_verb gw_verb_fork = {
    .name = "fork",
    .summary = "Copy a session, with its variables and files",
    .synopsis = "SESSION [--count N]",
    .description = "Prints the id of each copy. A session that is running a cell cannot be copied.",
    .options = (const gw_option[]){{"count", 'n', "N", "how many copies (default: 1)"},
                                   GW_OPTION_JSON,
                                   GW_OPTIONS_REMOTE,
                                   {0}},
    .examples = "copy=$(cellgate fork 3f2a)\n"
                "cellgate fork 3f2a --count 8",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_fork,
};

#define ON_EACH_SESSION                                                                            \
    .synopsis = "SESSION...", .options = plain_options, .least_operands = 1, .most_operands = -1,  \
    .run = run_on_each

static const gw_option plain_options[] = {GW_OPTION_JSON, GW_OPTIONS_REMOTE, {0}};

const gw_verb gw_verb_rm = {
    .name = "rm",
    .summary = "Delete sessions",
    .description = "Their variables and files go for good. Their snapshots stay.",
    .examples = "cellgate rm 3f2a\n"
                "cellgate rm $(cellgate ls --quiet)",
    ON_EACH_SESSION,
};

const gw_verb gw_verb_pause = {
    .name = "pause",
    .summary = "Stop sessions from using CPU",
    .description = "They stay in memory. Background threads and processes stand still.",
    .examples = "cellgate pause 3f2a",
    ON_EACH_SESSION,
};

const gw_verb gw_verb_hibernate = {
    .name = "hibernate",
    .summary = "Move sessions from memory to disk",
    .description = "Variables and files are kept. The next cell, or `cellgate resume`, wakes them.",
    .examples = "cellgate hibernate 3f2a",
    ON_EACH_SESSION,
};

const gw_verb gw_verb_resume = {
    .name = "resume",
    .summary = "Wake paused or hibernated sessions",
    .description = "A session whose kernel has died gets a fresh one, on the same files.",
    .examples = "cellgate resume 3f2a",
    ON_EACH_SESSION,
};
