/* A verb of the command line, declared once. Its parser, its --help, the man page and the shell
 * completions all come from the declaration. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "gateway/base/error.h"
#include "gateway/base/option.h"

#define GW_EXIT_USAGE 2
#define GW_MAX_GIVEN_OPTIONS 1024

#define GW_OPTION_JSON                                                                             \
    {                                                                                              \
        "json", 0, NULL, "print JSON"                                                              \
    }
/* What gw_remote_open reads. */
#define GW_OPTIONS_REMOTE                                                                          \
    {"url", 0, "URL", "the gateway (default: $CELLGATE_URL, or else http://127.0.0.1:8888)"},      \
    {                                                                                              \
        "token", 0, "TOKEN", "its token (default: $CELLGATE_TOKEN, which other users cannot see)"  \
    }

typedef struct gw_arguments gw_arguments;

typedef struct {
    const char *name;
    const char *summary;     /* One short line, without a full stop. */
    const char *synopsis;    /* What follows the name: one form a line. */
    const char *description; /* Paragraphs with a newline between. They are wrapped for display. */
    const char *actions; /* Words that the first operand may be, with spaces between, or NULL. */
    const gw_option *options;          /* Ends with a NULL name. */
    const char *examples;              /* Whole commands, one a line. */
    int least_operands, most_operands; /* -1: no most. An action counts as one. */
    /* Each returns the exit code, and a verb has one of the two. `run_raw` parses for itself, and
     * gets the verb's name as argv[0]. */
    int (*run)(const gw_arguments *arguments);
    int (*run_raw)(int argc, char **argv);
    /* For options that another table holds: gives the one at `index`, or false past the last. */
    bool (*option_at)(size_t index, gw_option *out);
} gw_verb;

struct gw_arguments {
    const gw_verb *verb;
    char **operands;
    int operand_count;
    size_t given_count;
    struct {
        const char *name, *value;
    } given[GW_MAX_GIVEN_OPTIONS];
};

/* Steps through a verb's options, from index zero. */
bool gw_verb_option(const gw_verb *verb, size_t index, gw_option *out);
/* Parses and runs, or prints the help or what is wrong. Returns the exit code. */
int gw_verb_run(const gw_verb *verb, int argc, char **argv);

/* An option's last value, "" for a switch that was given, or NULL. */
const char *gw_argument(const gw_arguments *arguments, const char *name);
/* Each value of an option that may be repeated, and then NULL. Start with `*cursor` zero. */
const char *gw_argument_next(const gw_arguments *arguments, const char *name, size_t *cursor);
/* Leaves `out` as it is if the option was not given. A failure is for gw_cli_misuse. */
bool gw_argument_number(const gw_arguments *arguments, const char *name, double least, double most,
                        double *out, gw_error *error);

/* Each prints "cellgate VERB: ..." on standard error, and returns the exit code: 2, and 1. */
__attribute__((format(printf, 2, 3))) int gw_cli_misuse(const gw_arguments *arguments,
                                                        const char *format, ...);
int gw_cli_fail(const gw_arguments *arguments, const gw_error *error);
