#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "gateway/client/cli/verbs.h"

static void print_usage(FILE *to)
{
    fputs("Usage: cellgate VERB [ARGUMENTS]\n\nRuns Jupyter kernels in gVisor sandboxes.\n\n", to);
    for (size_t i = 0; gw_verbs[i]; i++)
        fprintf(to, "  %-11s %s\n", gw_verbs[i]->name, gw_verbs[i]->summary);
    fputs("\n`cellgate VERB --help` describes one.\n", to);
}

/* A script must not take a result that was cut short, as by a full disk, for a success. */
static int check_output(int code)
{
    if (code != 0 || fflush(stdout) == 0)
        return code;
    perror("cellgate: cannot print");
    return 1;
}

int main(int argc, char **argv)
{
    if (sodium_init() < 0) {
        fputs("cellgate: libsodium could not start\n", stderr);
        return 1;
    }
    if (argc == 3 && !strcmp(argv[1], "help")) {
        argv[1] = argv[2];
        argv[2] = "--help";
    }
    const char *verb = argc > 1 ? argv[1] : "";
    for (size_t i = 0; gw_verbs[i]; i++)
        if (!strcmp(verb, gw_verbs[i]->name))
            return check_output(gw_verb_run(gw_verbs[i], argc - 1, argv + 1));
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
