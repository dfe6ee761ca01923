#include "gateway/client/cli/arguments.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/client/cli/help.h"
#include "gateway/client/cli/terminal.h"

bool gw_verb_option(const gw_verb *verb, size_t index, gw_option *out)
{
    for (const gw_option *option = verb->options; option && option->name; option++)
        if (index-- == 0) {
            *out = *option;
            return true;
        }
    return verb->option_at && verb->option_at(index, out);
}

int gw_cli_misuse(const gw_arguments *arguments, const char *format, ...)
{
    char message[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    const char *name = arguments->verb->name;
    fprintf(stderr, "cellgate %s: %s; see `cellgate %s --help`\n", name, message, name);
    return GW_EXIT_USAGE;
}

int gw_cli_fail(const gw_arguments *arguments, const gw_error *error)
{
    fprintf(stderr, "cellgate %s: ", arguments->verb->name);
    gw_print_plain(stderr, kp_span_of(error->message));
    fputc('\n', stderr);
    return EXIT_FAILURE;
}

/* Reads "--name", "--name=value", "-n" or "-nvalue". Names cannot be shortened, or every new
 * option could break a script. */
static bool find_option(const gw_verb *verb, const char *word, gw_option *option,
                        const char **value)
{
    size_t size = strcspn(word, "=");
    for (size_t i = 0; gw_verb_option(verb, i, option); i++) {
        if (word[1] == '-' && kp_span_is((kp_span){word + 2, size - 2}, option->name))
            *value = word[size] ? word + size + 1 : NULL;
        else if (word[1] == option->letter)
            *value = word[2] ? word + 2 : NULL;
        else
            continue;
        return true;
    }
    return false;
}

/* Takes the option at `*at`, and its value. Zero, or an exit code. */
static int take_option(gw_arguments *self, int argc, char **argv, int *at)
{
    const char *word = argv[*at], *value = NULL;
    gw_option option;
    if (!find_option(self->verb, word, &option, &value))
        return gw_cli_misuse(self, "%.*s is not a known flag", (int)strcspn(word, "="), word);
    if (!option.value && value)
        return gw_cli_misuse(self, "--%s takes no value", option.name);
    if (option.value && !value && *at + 1 == argc)
        return gw_cli_misuse(self, "%s needs a value", word);
    if (self->given_count == GW_MAX_GIVEN_OPTIONS)
        return gw_cli_misuse(self, "there are more than %d flags", GW_MAX_GIVEN_OPTIONS);
    self->given[self->given_count].name = option.name;
    self->given[self->given_count++].value = !option.value ? "" : value ? value : argv[++*at];
    return 0;
}

static bool is_action(const char *actions, const char *word)
{
    for (size_t size; *actions; actions += size + (actions[size] == ' ')) {
        size = strcspn(actions, " ");
        if (kp_span_is((kp_span){actions, size}, word))
            return true;
    }
    return false;
}

static int check_operands(const gw_arguments *self)
{
    const gw_verb *verb = self->verb;
    if (verb->actions && self->operand_count >= verb->least_operands && !self->operand_count)
        return 0;
    if (verb->actions && !(self->operand_count && is_action(verb->actions, self->operands[0])))
        return gw_cli_misuse(self, "it starts with one of: %s", verb->actions);
    if (self->operand_count < verb->least_operands)
        return gw_cli_misuse(self, "too few operands; it takes %.*s",
                             (int)strcspn(verb->synopsis, "\n"), verb->synopsis);
    if (verb->most_operands >= 0 && self->operand_count > verb->most_operands)
        return gw_cli_misuse(self, "\"%s\" is one operand too many",
                             self->operands[verb->most_operands]);
    return 0;
}

static bool asks_for_help(const char *word)
{
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

int gw_verb_run(const gw_verb *verb, int argc, char **argv)
{
    for (int i = 1; verb->run_raw && i < argc; i++)
        if (asks_for_help(argv[i])) {
            gw_help_print(verb);
            return 0;
        }
    if (verb->run_raw)
        return verb->run_raw(argc, argv);
    /* Operands are gathered at the front of argv, over words that have been read. */
    gw_arguments self = {.verb = verb, .operands = argv + 1};
    bool only_operands = false;
    int code = 0;
    for (int i = 1; i < argc && !code; i++) {
        if (only_operands || argv[i][0] != '-' || !argv[i][1]) {
            self.operands[self.operand_count++] = argv[i];
        } else if (!strcmp(argv[i], "--")) {
            only_operands = true;
        } else if (asks_for_help(argv[i])) {
            gw_help_print(verb);
            return 0;
        } else {
            code = take_option(&self, argc, argv, &i);
        }
    }
    if (!code)
        code = check_operands(&self);
    return code ? code : verb->run(&self);
}

const char *gw_argument_next(const gw_arguments *arguments, const char *name, size_t *cursor)
{
    while (*cursor < arguments->given_count)
        if (!strcmp(arguments->given[(*cursor)++].name, name))
            return arguments->given[*cursor - 1].value;
    return NULL;
}

const char *gw_argument(const gw_arguments *arguments, const char *name)
{
    const char *last = NULL;
    size_t cursor = 0;
    for (const char *value; (value = gw_argument_next(arguments, name, &cursor));)
        last = value;
    return last;
}

bool gw_argument_number(const gw_arguments *arguments, const char *name, double least, double most,
                        double *out, gw_error *error)
{
    const char *text = gw_argument(arguments, name);
    if (!text)
        return true;
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !(number >= least && number <= most))
        return gw_fail(error, 400, "invalid_argument", "--%s takes a number from %.15g to %.15g",
                       name, least, most);
    *out = number;
    return true;
}
