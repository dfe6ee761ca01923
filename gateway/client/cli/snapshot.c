/* `cellgate snapshot`. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/bounds.h"
#include "gateway/client/cli/sessions.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "kernelproto/rawjson.h"

#define SECONDS_OF_DATE 19

static bool write_request(const gw_arguments *arguments, kp_buffer *out, gw_error *error)
{
    const char *name = gw_argument(arguments, "name");
    double ttl_s = -1;
    if (!gw_argument_number(arguments, "ttl", 0, GW_MAX_SECONDS, &ttl_s, error))
        return false;
    kp_buffer_add_text(out, "{\"name\":");
    if (name)
        kp_json_write_string(out, kp_span_of(name));
    else
        kp_buffer_add_text(out, "null");
    if (ttl_s >= 0)
        kp_buffer_format(out, ",\"ttl\":%.15g", ttl_s);
    kp_buffer_add_text(out, "}");
    return true;
}

static bool call(const gw_arguments *arguments, kp_span request, kp_buffer *answer, gw_error *error)
{
    const char *action = arguments->operands[0];
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, error);
    if (!remote)
        return false;
    if (!strcmp(action, "list"))
        return gw_remote_json(remote, "GET", "/v1/snapshots", KP_SPAN(""), answer, error);
    char id[KP_UUID_SIZE];
    if (!strcmp(action, "create"))
        return gw_cli_session_find(remote, arguments->operands[1], id, error) &&
               gw_cli_session_call(remote, "POST", id, "/snapshots", request, answer, error);
    kp_buffer_auto path = {0};
    kp_buffer_add_text(&path, "/v1/snapshots/");
    gw_remote_add_name(&path, arguments->operands[1]);
    return gw_remote_json(remote, "DELETE", kp_buffer_span(&path).data, KP_SPAN(""), NULL, error);
}

static void print_table(kp_span snapshots)
{
    kp_buffer_auto table = {0};
    kp_buffer_format(&table, "%-36s  %7s  %-20s  NAME\n", "ID", "SIZE MB", "EXPIRES");
    kp_span each;
    for (size_t cursor = 0; kp_json_next(snapshots, &cursor, NULL, &each);) {
        char id[KP_UUID_SIZE], expires[KP_DATE_SIZE];
        int64_t bytes = 0;
        kp_json_read_name(kp_json_get(each, "id"), id, sizeof id);
        kp_json_read_integer(kp_json_get(each, "size_bytes"), &bytes);
        kp_buffer_format(&table, "%-36s  %7lld  ", id, (long long)bytes >> 20);
        if (kp_json_read_name(kp_json_get(each, "expires_at"), expires, sizeof expires))
            kp_buffer_format(&table, "%.*sZ  ", SECONDS_OF_DATE, expires);
        else
            kp_buffer_format(&table, "%-20s  ", "never");
        kp_buffer_add(&table, kp_json_inside(kp_json_get(each, "name")));
        kp_buffer_add_text(&table, "\n");
    }
    gw_print_plain(stdout, kp_buffer_span(&table));
}

static int run(const gw_arguments *arguments)
{
    const char *action = arguments->operands[0];
    bool listing = !strcmp(action, "list"), creating = !strcmp(action, "create");
    if (arguments->operand_count != (listing ? 1 : 2))
        return gw_cli_misuse(arguments, "%s takes %s", action,
                             listing    ? "no operand"
                             : creating ? "a session"
                                        : "a snapshot's id or name");
    if (!creating && (gw_argument(arguments, "name") || gw_argument(arguments, "ttl")))
        return gw_cli_misuse(arguments, "--name and --ttl are for create");
    gw_error error;
    kp_buffer_auto request = {0}, answer = {0};
    if (!write_request(arguments, &request, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    if (!call(arguments, kp_buffer_span(&request), &answer, &error))
        return gw_cli_fail(arguments, &error);
    kp_span shown = kp_json_trim(kp_buffer_span(&answer));
    if (gw_argument(arguments, "json") && shown.size) {
        gw_print_json(shown);
    } else if (listing) {
        print_table(kp_json_get(shown, "snapshots"));
    } else if (creating) {
        gw_print_plain(stdout, kp_json_inside(kp_json_get(shown, "id")));
        putchar('\n');
    }
    return EXIT_SUCCESS;
}

const gw_verb gw_verb_snapshot = {
    .name = "snapshot",
    .summary = "Create, list and delete snapshots",
    .synopsis = "create SESSION [--name NAME] [--ttl SECONDS]\nlist\ndelete SNAPSHOT",
    .description =
        "create saves a session's variables and files, and prints the snapshot's id. new, exec and "
        "run start from a snapshot with --snapshot.\n"
        "A snapshot with a name stays until it is deleted, and one without expires after the "
        "gateway's snapshot_ttl. --ttl overrides both.",
    .actions = "create list delete",
    .options = (const gw_option[]){{"name", 0, "NAME", "a name to use in place of its id"},
                                   {"ttl", 0, "SECONDS", "delete it at that age; 0 is never"},
                                   GW_OPTION_JSON,
                                   GW_OPTIONS_REMOTE,
                                   {0}},
    .examples = "cellgate snapshot create 3f2a --name loaded\n"
                "cellgate exec --snapshot loaded -c 'df.describe()'\n"
                "cellgate snapshot delete loaded",
    .least_operands = 1,
    .most_operands = 2,
    .run = run,
};
