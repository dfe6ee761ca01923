/* `cellgate kernel`: what the kernelspec runs. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/bounds.h"
#include "gateway/base/fields.h"
#include "gateway/client/bridge/bridge.h"
#include "gateway/client/cli/kernelspec.h"
#include "gateway/client/cli/sessions.h"
#include "gateway/client/cli/verbs.h"
#include "sandbox/smallfile.h"

static bool same_url(const char *one, const char *other)
{
    while (*one && *one == *other)
        one++, other++;
    return !one[strspn(one, "/")] && !other[strspn(other, "/")];
}

/* Fills in the variables that gw_remote_open reads. The saved token goes to the saved URL alone,
 * and one that is meant for another gateway does not go there. */
static bool use_saved_gateway(const gw_arguments *arguments, gw_error *error)
{
    const char *path = gw_argument(arguments, "gateway-file");
    if (!path)
        return true;
    json_error_t fault;
    json_auto_t *saved = json_load_file(path, 0, &fault);
    if (json_integer_value(json_object_get(saved, "version")) != GW_GATEWAY_FILE_VERSION)
        return gw_fail(error, 400, "invalid_request",
                       "cannot use %s. Run `cellgate kernelspec install` again, as this user",
                       path);
    const char *url = sb_json_text(saved, "url"), *flag = gw_argument(arguments, "url");
    const char *variable = getenv("CELLGATE_URL"), *token = getenv("CELLGATE_TOKEN");
    variable = variable && *variable ? variable : NULL;
    if (!same_url(flag ? flag : variable ? variable : url, url))
        return true;
    if (!token || !*token || (variable && !same_url(variable, url)))
        setenv("CELLGATE_TOKEN", sb_json_text(saved, "token"), 1);
    setenv("CELLGATE_URL", url, 1);
    return true;
}

static int run(const gw_arguments *arguments)
{
    gw_error error;
    double linger_s = GW_DEFAULT_LINGER_S;
    if (!gw_argument_number(arguments, "linger", 1, GW_MAX_LINGER_S, &linger_s, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    gw_remote_kernel_plan plan = {.connection_file = gw_argument(arguments, "file"),
                                  .session = gw_argument(arguments, "session"),
                                  .template_name = gw_argument(arguments, "template"),
                                  .linger_s = (int64_t)linger_s};
    if (!plan.connection_file)
        return gw_cli_misuse(arguments, "name a connection file with -f");
    if (plan.session && plan.template_name)
        return gw_cli_misuse(arguments, "give --session or --template, not both");
    if (!use_saved_gateway(arguments, &error))
        return gw_cli_fail(arguments, &error);
    gw_bridge_block_signals();
    gw_remote_auto *remote =
        gw_remote_open(arguments, plan.session ? GW_REMOTE_RUNNING : GW_REMOTE_OR_EMBEDDED, &error);
    char id[KP_UUID_SIZE];
    if (!remote || (plan.session && !gw_cli_session_find(remote, plan.session, id, &error)))
        return gw_cli_fail(arguments, &error);
    plan.session = plan.session ? id : NULL;
    return gw_bridge_run(remote, &plan, &error) ? 0 : gw_cli_fail(arguments, &error);
}

static const gw_option options[] = {
    {"file", 'f', "FILE", "the connection file whose ports to bind"},
    GW_OPTIONS_KERNEL,
    {"gateway-file", 0, "FILE", "the URL and token that `cellgate kernelspec install` saved"},
    GW_OPTIONS_REMOTE,
    {0},
};

const gw_verb gw_verb_kernel = {
    .name = "kernel",
    .summary = "Be a Jupyter kernel whose code runs in a sandbox",
    .synopsis = "-f CONNECTION_FILE [--template NAME | --session ID]",
    .description =
        "Binds the ports of a connection file, and carries their messages over one WebSocket to a "
        "new session. Jupyter runs this for you after `cellgate kernelspec install`.\n"
        "SIGINT interrupts the kernel. The session ends with this process, however that ends. "
        "Variables named KERNEL_* reach the kernel, and no others.",
    .options = options,
    .examples = "cellgate kernel -f kernel-1234.json",
    .most_operands = -1, /* Some frontends append their own, such as a script's name. */
    .run = run,
};
