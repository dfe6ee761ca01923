/* Shell completion. Each shell's script only asks the program, so the rules are here, once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/client/cli/help.h"
#include "gateway/client/cli/verbs.h"

static const struct {
    const char *shell, *script;
} scripts[] = {
    {"bash", "_cellgate() {\n"
             "    mapfile -t COMPREPLY < <(cellgate completion words -- "
             "\"${COMP_WORDS[@]:1:COMP_CWORD}\")\n"
             "}\n"
             "complete -o default -F _cellgate cellgate\n"},
    {"zsh", "#compdef cellgate\n"
            "_cellgate() {\n"
            "    local -a found\n"
            "    found=(${(f)\"$(cellgate completion words -- \"${(@)words[2,CURRENT]}\")\"})\n"
            "    if (($#found)); then compadd -a found; else _files; fi\n"
            "}\n"
            "if [[ $funcstack[1] == _cellgate ]]; then _cellgate; else compdef _cellgate cellgate; "
            "fi\n"},
    {"fish", "function __cellgate_words\n"
             "    set -l typed (commandline -opc)\n"
             "    set -l current (commandline -ct)\n"
             "    cellgate completion words -- $typed[2..-1] \"$current\"\n"
             "end\n"
             "complete -c cellgate -f -n 'count (__cellgate_words) >/dev/null' "
             "-a '(__cellgate_words)'\n"},
};

static void offer(const char *typed, const char *dashes, kp_span word)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s%.*s", dashes, (int)word.size, word.data);
    if (!strncmp(whole, typed, strlen(typed)))
        puts(whole);
}

static void complete_in_verb(const gw_verb *verb, char **words, int count)
{
    const char *typed = words[count - 1];
    gw_option option;
    kp_span action;
    if (*typed == '-') {
        for (size_t i = 0; gw_verb_option(verb, i, &option); i++)
            offer(typed, "--", kp_span_of(option.name));
        offer(typed, "--", KP_SPAN("help"));
    } else if (count == 2) {
        for (const char *rest = verb->actions; gw_help_next(&rest, ' ', &action);)
            offer(typed, "", action);
    }
}

/* The last word is the one being typed. With nothing offered, the shell completes a file's name. */
static void complete(char **words, int count)
{
    for (const gw_verb *const *verb = gw_verbs; *verb && count > 0; verb++)
        if (count == 1 || (count == 2 && !strcmp(words[0], "help")))
            offer(words[count - 1], "", kp_span_of((*verb)->name));
        else if (!strcmp(words[0], (*verb)->name))
            complete_in_verb(*verb, words, count);
}

static int run(const gw_arguments *arguments)
{
    for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++)
        if (!strcmp(arguments->operands[0], scripts[i].shell)) {
            fputs(scripts[i].script, stdout);
            return EXIT_SUCCESS;
        }
    complete(arguments->operands + 1, arguments->operand_count - 1);
    return EXIT_SUCCESS;
}

const gw_verb gw_verb_completion = {
    .name = "completion",
    .summary = "Print a shell's completion script",
    .synopsis = "bash | zsh | fish\n"
                "words -- WORD...",
    .description = "The scripts call `cellgate completion words`, which prints the verbs, actions "
                   "or flags that could finish the last word.",
    .actions = "bash zsh fish words",
    .examples = "source <(cellgate completion bash)\n"
                "cellgate completion fish > ~/.config/fish/completions/cellgate.fish",
    .least_operands = 1,
    .most_operands = -1,
    .run = run,
};
