/* The list of verbs, and `serve`, which is the one that needs the server. */
#include "gateway/client/cli/verbs.h"

#include <stdio.h>

#include "gateway/server/serve.h"

static int serve(int argc, char **argv)
{
    gw_error error;
    gw_config_auto *config = gw_config_load(argc, argv, &error);
    if (config)
        return gw_serve(config);
    fprintf(stderr, "cellgate serve: %s\n", error.message);
    return GW_EXIT_USAGE;
}

static const gw_verb gw_verb_serve = {
    .name = "serve",
    .summary = "Run the gateway",
    .synopsis = "[FLAGS]",
    .description = "Serves in the foreground until SIGINT or SIGTERM, and then hibernates its "
                   "sessions, which its next start finds again.\n" GW_CONFIG_HELP,
    .examples = "cellgate serve\n"
                "cellgate serve --listen 127.0.0.1:9000 --state-dir /srv/cellgate --pool 8\n"
                "cellgate serve --config /etc/cellgate/cellgate.ini",
    .most_operands = -1,
    .run_raw = serve,
    .option_at = gw_config_option_at,
};

/* clang-format off */
const gw_verb *const gw_verbs[] = {
    &gw_verb_serve,
    &gw_verb_exec,
    &gw_verb_notebook,
    &gw_verb_new,
    &gw_verb_ls,
    &gw_verb_rm,
    &gw_verb_cp,
    &gw_verb_fork,
    &gw_verb_snapshot,
    &gw_verb_pause,
    &gw_verb_hibernate,
    &gw_verb_resume,
    &gw_verb_mcp,
    &gw_verb_kernel,
    &gw_verb_kernelspec,
    &gw_verb_image,
    &gw_verb_token,
    &gw_verb_audit,
    &gw_verb_doctor,
    &gw_verb_completion,
    &gw_verb_manual,
    NULL,
};
/* clang-format on */
