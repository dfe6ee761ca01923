#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "gateway/cli/verbs.h"

static void print_usage(FILE *to)
{
    fputs("Usage: cellgate VERB [ARGUMENTS]\n\nRuns Jupyter kernels in gVisor sandboxes.\n\n", to);
    for (size_t i = 0; gw_verbs[i]; i++)
        fprintf(to, "  %-11s %s\n", gw_verbs[i]->name, gw_verbs[i]->summary);
    fputs("\n`cellgate VERB --help` describes one.\n", to);
}

int main(int argc, char **argv)
{
    if (sodium_init() < 0) {
        fputs("cellgate: libsodium could not start\n", stderr);
        return 1;
    }
    const char *verb = argc > 1 ? argv[1] : "";
    for (size_t i = 0; gw_verbs[i]; i++)
        if (!strcmp(verb, gw_verbs[i]->name))
            return gw_verb_run(gw_verbs[i], argc - 1, argv + 1);
    if (!strcmp(verb, "--version")) {
        puts("cellgate " CELLGATE_VERSION);
        return 0;
    }
    if (!strcmp(verb, "--help") || !strcmp(verb, "-h") || !strcmp(verb, "help")) {
        print_usage(stdout);
        return 0;
    }
    if (*verb)
        fprintf(stderr, "cellgate: there is no verb \"%s\"\n\n", verb);
    print_usage(stderr);
    return GW_EXIT_USAGE;
}
