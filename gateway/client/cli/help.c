#include "gateway/client/cli/help.h"

#include <stdio.h>
#include <string.h>

#define WIDTH 80
#define HELP_COLUMN 26

bool gw_help_next(const char **rest, char separator, kp_span *out)
{
    if (!*rest || !**rest)
        return false;
    const char *end = strchrnul(*rest, separator);
    *out = (kp_span){*rest, (size_t)(end - *rest)};
    *rest = *end ? end + 1 : end;
    return true;
}

/* The cursor stands at `indent`. */
static void print_wrapped(kp_span text, int indent)
{
    int column = indent;
    while (text.size > 0) {
        const char *space = memchr(text.data, ' ', text.size);
        int size = (int)(space ? (size_t)(space - text.data) : text.size);
        if (column > indent && column + 1 + size > WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", size, text.data);
        text = kp_span_slice(text, (size_t)size + 1, text.size);
    }
    putchar('\n');
}

static void print_option(const gw_option *option)
{
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("  ");
    column += printf("--%s", option->name);
    if (option->value)
        column += printf(" %s", option->value);
    if (column + 2 > HELP_COLUMN)
        column = printf("\n") - 1;
    printf("%*s", HELP_COLUMN - column, "");
    print_wrapped(kp_span_of(option->help), HELP_COLUMN);
}

void gw_help_print(const gw_verb *verb)
{
    kp_span line;
    const char *lead = "Usage:";
    for (const char *rest = verb->synopsis; gw_help_next(&rest, '\n', &line); lead = "")
        printf("%-6s cellgate %s %.*s\n", lead, verb->name, (int)line.size, line.data);
    printf("\n%s.\n", verb->summary);
    for (const char *rest = verb->description; gw_help_next(&rest, '\n', &line);) {
        putchar('\n');
        print_wrapped(line, 0);
    }
    gw_option option;
    for (size_t i = 0; gw_verb_option(verb, i, &option); i++) {
        fputs(i ? "" : "\nOptions:\n", stdout);
        print_option(&option);
    }
    fputs(verb->examples ? "\nExamples:\n" : "", stdout);
    for (const char *rest = verb->examples; gw_help_next(&rest, '\n', &line);)
        printf("  %.*s\n", (int)line.size, line.data);
}
