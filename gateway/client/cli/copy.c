/* `cellgate cp`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/copier.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/verbs.h"

/* The path after "SESSION:", or NULL for a local one. */
static const char *remote_path(const char *operand)
{
    size_t size = strcspn(operand, ":");
    return operand[size] && gw_cli_session_is_name((kp_span){operand, size}) ? operand + size + 1
                                                                             : NULL;
}

static bool choose_session(gw_copier *self, const char *operand)
{
    gw_error error;
    gw_text_auto *name = gw_must(strndup(operand, strcspn(operand, ":")));
    if (gw_cli_session_find(self->remote, name, self->session, &error))
        return true;
    gw_cli_fail(self->arguments, &error);
    self->failed++;
    return false;
}

static void copy(gw_copier *self, char **sources, int count, const char *target)
{
    if (remote_path(target)) {
        if (choose_session(self, target))
            gw_copier_upload(self, sources, count, remote_path(target));
        return;
    }
    for (int i = 0; i < count && !gw_signals_count(); i++)
        if (choose_session(self, sources[i]))
            gw_copier_download(self, remote_path(sources[i]), target, count > 1);
}

static int run(const gw_arguments *arguments)
{
    int count = arguments->operand_count - 1;
    const char *target = arguments->operands[count];
    for (int i = 0; i < count; i++)
        if (!remote_path(arguments->operands[i]) == !remote_path(target))
            return gw_cli_misuse(arguments, "either the sources or the target is SESSION:PATH, "
                                            "and the other is local");
    bool json = gw_argument(arguments, "json");
    if (json && !strcmp(target, "-"))
        return gw_cli_misuse(arguments, "--json and the target - cannot share standard output");
    gw_error error;
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, &error);
    if (!remote)
        return gw_cli_fail(arguments, &error);
    gw_copier self = {
        .arguments = arguments, .remote = remote, .quiet = gw_argument(arguments, "quiet")};
    gw_signals_catch();
    copy(&self, arguments->operands, count, target);
    if (json)
        printf("{\"files\":%" PRId64 ",\"bytes\":%" PRId64 ",\"skipped\":%" PRId64
               ",\"failed\":%" PRId64 "}\n",
               self.files, self.bytes, self.skipped, self.failed);
    return gw_signals_pass_on(self.failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

const gw_verb gw_verb_cp = {
    .name = "cp",
    .summary = "Copy files and folders to or from a session",
    .synopsis = "SOURCE... SESSION:[PATH]\n"
                "SESSION:[PATH]... TARGET",
    .description =
        "PATH is under /workspace. Sources go into the target if it is a folder or ends with a "
        "slash, and otherwise become it. - is standard input or output.\n"
        "A file appears only once it is whole. Inside a folder, links and special files are "
        "skipped with a warning. Permissions and times are not copied.",
    .options =
        (const gw_option[]){
            {"quiet", 'q', NULL, "show no progress bar"}, GW_OPTION_JSON, GW_OPTIONS_REMOTE, {0}},
    .examples = "cellgate cp sales.csv 3f2a:\n"
                "cellgate cp 3f2a:results .\n"
                "cellgate cp 3f2a:clean.csv - | head",
    .least_operands = 2,
    .most_operands = -1,
    .run = run,
};
