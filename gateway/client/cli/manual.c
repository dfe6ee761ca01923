/* The man page, from the verbs' declarations. */
#include <stdio.h>
#include <stdlib.h>

#include "gateway/client/cli/help.h"
#include "gateway/client/cli/remote.h"
#include "gateway/client/cli/verbs.h"

static const char opening[] =
    ".TH CELLGATE 1 \"\" \"cellgate " CELLGATE_VERSION "\" \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\ncellgate \\- run Jupyter kernels in gVisor sandboxes\n"
    ".SH SYNOPSIS\n.B cellgate\n.I VERB\n.RI [ ARGUMENTS ]\n"
    ".SH DESCRIPTION\n"
    "cellgate runs code that is not trusted, with one sandbox for each session.\n"
    ".B cellgate serve\n"
    "is the gateway, which speaks the Jupyter protocol, HTTP and MCP.\n"
    "Most other verbs are its clients.\n"
    ".SH VERBS\n";

static const char *const variables[][2] = {
    {"CELLGATE_URL", "The gateway of the client verbs."},
    {"CELLGATE_TOKEN", "Its token."},
    {"CELLGATE_DEFAULT_URL",
     "Where they look if CELLGATE_URL is not set, in place of " GW_REMOTE_DEFAULT_URL "."},
    {"CELLGATE_DATA_DIR", "Where images are kept."},
    {"CELLGATE_RUNSC", "The path of gVisor's runsc."},
    {"SSL_CERT_FILE", "The certificates to trust for an https URL."},
    {"TMPDIR", "Where an embedded gateway keeps its workspaces, in place of /var/tmp."},
};

/* Ends the line. The zero-width mark in front keeps a dot or a quote from being a request. */
static void print_text(kp_span text, bool backticks_embolden)
{
    bool bold = false;
    fputs("\\&", stdout);
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        const char *escape = c == '\\'   ? "\\e"
                             : c == '-'  ? "\\-"
                             : c == '\'' ? "\\(aq"
                             : c == '~'  ? "\\(ti"
                                         : NULL;
        if (c == '`' && backticks_embolden)
            fputs((bold = !bold) ? "\\fB" : "\\fR", stdout);
        else if (escape)
            fputs(escape, stdout);
        else
            putchar(c);
    }
    putchar('\n');
}

static void print_option(const gw_option *option)
{
    kp_buffer_auto head = {0};
    if (option->letter)
        kp_buffer_format(&head, "`-%c`, ", option->letter);
    kp_buffer_format(&head, "`--%s`%s%s", option->name, option->value ? " " : "",
                     option->value ? option->value : "");
    puts(".TP");
    print_text(kp_buffer_span(&head), true);
    print_text(kp_span_of(option->help), true);
}

static void print_verb(const gw_verb *verb)
{
    kp_span line;
    printf(".SS %s\n", verb->name);
    for (const char *rest = verb->synopsis; gw_help_next(&rest, '\n', &line); puts(".br")) {
        printf(".B cellgate %s\n", verb->name);
        print_text(line, false);
    }
    kp_buffer_auto text = {0};
    kp_buffer_format(&text, "%s.\n%s", verb->summary, verb->description ? verb->description : "");
    for (const char *rest = text.data; gw_help_next(&rest, '\n', &line);) {
        puts(".PP");
        print_text(line, true);
    }
    gw_option option;
    for (size_t i = 0; gw_verb_option(verb, i, &option); i++)
        print_option(&option);
    if (!verb->examples)
        return;
    puts(".PP\nExamples:\n.RS\n.nf");
    for (const char *rest = verb->examples; gw_help_next(&rest, '\n', &line);)
        print_text(line, false);
    puts(".fi\n.RE");
}

static int run(const gw_arguments *arguments)
{
    (void)arguments;
    fputs(opening, stdout);
    for (const gw_verb *const *verb = gw_verbs; *verb; verb++)
        print_verb(*verb);
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        printf(".TP\n.B %s\n", variables[i][0]);
        print_text(kp_span_of(variables[i][1]), false);
    }
    puts(".SH EXIT STATUS\n0 for success, 1 for a failure and 2 for wrong usage, unless the verb "
         "says otherwise.");
    return EXIT_SUCCESS;
}

const gw_verb gw_verb_manual = {
    .name = "manual",
    .summary = "Print the man page",
    .synopsis = "> FILE",
    .examples = "cellgate manual | man -l -",
    .run = run,
};
