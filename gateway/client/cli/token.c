/* cellgate token */
#include <stdio.h>
#include <string.h>

#include "gateway/client/cli/remote.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "kernelproto/rawjson.h"

#define DATE_DIGITS 10

static kp_span member(kp_span object, const char *name)
{
    return kp_json_inside(kp_json_get(object, name));
}

static bool create(const gw_remote *remote, const gw_arguments *arguments, kp_buffer *answer,
                   gw_error *error)
{
    kp_buffer_auto body = {0};
    kp_buffer_add_text(&body, "{\"tenant\":");
    kp_json_write_string(&body, kp_span_of(arguments->operands[1]));
    kp_buffer_add_text(&body, ",\"name\":");
    kp_json_write_string(&body, kp_span_of(gw_argument(arguments, "name")));
    kp_buffer_add_text(&body, "}");
    return gw_remote_json(remote, "POST", "/v1/tokens", kp_buffer_span(&body), answer, error);
}

static void show_created(kp_span token)
{
    gw_print_plain(stdout, member(token, "token"));
    putchar('\n');
    fflush(stdout);
    fputs("It is shown only this once. To end it: cellgate token revoke ", stderr);
    gw_print_plain(stderr, member(token, "id"));
    fputc('\n', stderr);
}

static void show_list(kp_span answer)
{
    kp_buffer_auto table = {0};
    kp_buffer_format(&table, "%-16s  %-10s  %-16s  NAME\n", "ID", "CREATED", "TENANT");
    kp_span tokens = kp_json_get(answer, "tokens"), token;
    for (size_t cursor = 0; kp_json_next(tokens, &cursor, NULL, &token);) {
        kp_span id = member(token, "id"), tenant = member(token, "tenant");
        kp_span date = kp_span_slice(member(token, "created_at"), 0, DATE_DIGITS);
        kp_buffer_format(&table, "%-16.*s  %-10.*s  %-16.*s  ", (int)id.size, id.data,
                         (int)date.size, date.data, (int)tenant.size, tenant.data);
        kp_buffer_add(&table, member(token, "name"));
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
                             : creating ? "the tenant's name"
                                        : "the token's id, which `cellgate token list` shows");
    gw_error error;
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    if (!remote)
        return gw_cli_fail(arguments, &error);
    kp_buffer_auto path = {0}, answer = {0};
    kp_buffer_add_text(&path, listing ? "/v1/tokens" : "/v1/tokens/");
    if (!listing && !creating)
        gw_remote_add_name(&path, arguments->operands[1]);
    if (creating ? !create(remote, arguments, &answer, &error)
                 : !gw_remote_json(remote, listing ? "GET" : "DELETE", kp_buffer_span(&path).data,
                                   (kp_span){0}, &answer, &error))
        return gw_cli_fail(arguments, &error);
    kp_span shown = kp_json_trim(kp_buffer_span(&answer));
    if (gw_argument(arguments, "json") && shown.size)
        gw_print_json(shown);
    else if (creating)
        show_created(shown);
    else if (listing)
        show_list(shown);
    return 0;
}

const gw_verb gw_verb_token = {
    .name = "token",
    .summary = "Create, list and revoke tenants' tokens",
    .synopsis = "create TENANT [--name TEXT]\nlist\nrevoke ID",
    .description =
        "A tenant sees only its own sessions, snapshots, files and audit records, and exists as "
        "soon as it has a token. This verb needs the administrator's token.\n"
        "create prints the new token, once: the gateway keeps only its hash. revoke also ends the "
        "connections that the token has open. The tenant's sessions stay.",
    .actions = "create list revoke",
    .options = (const gw_option[]){{"name", 0, "TEXT", "what the new token is for"},
                                   GW_OPTION_JSON,
                                   GW_OPTIONS_REMOTE,
                                   {0}},
    .examples = "cellgate token create research --name 'nightly reports'\n"
                "cellgate token revoke 3f9c2a71d04be856",
    .least_operands = 1,
    .most_operands = 2,
    .run = run,
};
