/* `cellgate run`. */
#include "gateway/client/cli/run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/bounds.h"
#include "gateway/base/fields.h"
#include "gateway/client/cli/display.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "kernelproto/rawjson.h"
#include "notebooks/kernel.h"

#define EXTENSION ".ipynb"

typedef struct {
    const gw_arguments *arguments;
    const char *input, *output_path;
    nb_notebook *notebook;
    kp_buffer recipe;  /* Of a new session. */
    kp_buffer request; /* Without its session and its closing brace. */
    gw_run_output output;
    gw_run_listing before, after;
    gw_copier copier; /* It has the gateway and the session. */
} runner;

static int fail(const runner *self, const gw_error *error)
{
    if (!gw_signals_count())
        gw_cli_fail(self->arguments, error);
    return GW_EXIT_NOT_RUN;
}

static void explain_stop(kp_span status, kp_span error)
{
    int64_t index = 0;
    char id[NB_NAME_SIZE];
    kp_json_read_integer(kp_json_get(error, "cell"), &index);
    kp_span traceback = kp_json_get(error, "traceback");
    if (kp_json_is(status, "error") && kp_json_inside(traceback).size &&
        gw_display_string(STDERR_FILENO, traceback))
        fputc('\n', stderr);
    kp_buffer_auto line = {0};
    kp_buffer_format(&line, "cellgate run: cell %" PRId64, index + 1);
    if (kp_json_read_name(kp_json_get(error, "cell_id"), id, sizeof id))
        kp_buffer_format(&line, " (id %s)", id);
    if (kp_json_is(status, "timeout")) {
        kp_buffer_add_text(&line, " timed out");
    } else if (kp_json_is(status, "interrupted")) {
        kp_buffer_add_text(&line, " was interrupted");
    } else {
        kp_buffer_add_text(&line, " failed: ");
        kp_json_read_string(&line, kp_json_get(error, "ename"));
        kp_buffer_add_text(&line, ": ");
        kp_json_read_string(&line, kp_json_get(error, "evalue"));
    }
    gw_print_plain(stderr, kp_buffer_span(&line));
    fputc('\n', stderr);
}

static void print_summary(const runner *self, kp_span result, const json_t *changes)
{
    kp_buffer_auto line = {0};
    kp_buffer_add_text(&line, "{");
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(result, &cursor, &name, &value);)
        if (!kp_json_is(name, "type") && !kp_json_is(name, "notebook"))
            kp_buffer_format(&line, "%.*s:%.*s,", (int)name.size, name.data, (int)value.size,
                             value.data);
    kp_buffer_add_text(&line, "\"output\":");
    kp_json_write_string(&line, kp_span_of(self->output_path));
    kp_buffer_add_text(&line, ",\"backup\":");
    if (*self->output.backup)
        kp_json_write_string(&line, kp_span_of(self->output.backup));
    else
        kp_buffer_add_text(&line, "null");
    kp_buffer_add_text(&line, ",\"files\":");
    gw_json_write(&line, changes);
    kp_buffer_add_text(&line, "}");
    gw_print_json(kp_buffer_span(&line));
}

/* `complete` says that every cell ran without an error. Only then may the next run replace the
 * backup: after two failures in a row it would hold no good outputs. */
static bool save(runner *self, kp_span notebook, bool complete, gw_error *error)
{
    return (!gw_run_output_is_input(&self->output, self->input) ||
            gw_run_output_back_up(&self->output, !complete, error)) &&
           gw_run_output_save(&self->output, notebook, error);
}

static void report_files(runner *self, kp_span result)
{
    gw_run_list(&self->copier, &self->after);
    json_auto_t *changes = gw_run_compare(&self->before, &self->after);
    gw_run_print_changes(&self->copier, changes, self->before.whole && self->after.whole);
    if (gw_argument(self->arguments, "json"))
        print_summary(self, result, changes);
}

static int conclude(runner *self, kp_span result)
{
    enum { STATUS, ERROR, NOTEBOOK, TRUNCATED, ENDED_EARLY, COUNT };
    static const char *const names[] = {"status", "error", "notebook", "truncated", "ended_early"};
    kp_span found[COUNT];
    kp_json_pick(result, names, COUNT, found);
    gw_error error;
    int code = gw_cli_exit_code(found[STATUS]);
    bool early = kp_json_is_true(found[ENDED_EARLY]), quiet = self->copier.quiet;
    bool saved = save(self, found[NOTEBOOK],
                      !code && !early && !gw_argument(self->arguments, "allow-errors"), &error);
    if (code)
        explain_stop(found[STATUS], found[ERROR]);
    if (early && !quiet)
        fputs("The notebook ended itself with exit status 0.\n", stderr);
    if (kp_json_is_true(found[TRUNCATED]))
        fputs("cellgate run: some output was cut at the gateway's limits\n", stderr);
    if (!saved)
        gw_cli_fail(self->arguments, &error);
    else if (!quiet && strcmp(self->output_path, "-") != 0)
        fprintf(stderr, "Saved %s%s\n", self->output_path,
                code || early ? ", as far as it ran" : "");
    if (*self->output.backup && !quiet)
        fprintf(stderr, "Its old outputs are in %s\n", self->output.backup);
    bool downloaded = gw_signals_count() || gw_run_download(&self->copier);
    report_files(self, result);
    return code ? code : saved && downloaded ? EXIT_SUCCESS : GW_EXIT_NOT_RUN;
}

static int run_in_session(runner *self)
{
    if (!gw_run_upload(&self->copier, self->input))
        return GW_EXIT_NOT_RUN;
    gw_run_list(&self->copier, &self->before);
    if (gw_signals_count())
        return GW_EXIT_NOT_RUN;
    kp_buffer_add_text(&self->request, ",\"session\":");
    kp_json_write_string(&self->request, kp_span_of(self->copier.session));
    kp_buffer_add_text(&self->request, "}");
    gw_error error;
    kp_buffer_auto result = {.limit = GW_REMOTE_MAX_ANSWER_BYTES};
    if (self->request.status)
        gw_fail(&error, 413, "too_large", "%s is too large to send", self->input);
    else if (gw_run_watch(self->arguments, self->copier.remote, self->copier.session,
                          kp_buffer_span(&self->request), &result, &error))
        return conclude(self, kp_buffer_span(&result));
    return fail(self, &error);
}

/* The session is made here, for the uploads, so the gateway cannot choose its template. */
static bool choose_template(runner *self, gw_error *error)
{
    if (gw_argument(self->arguments, "template") || gw_argument(self->arguments, "snapshot"))
        return true;
    kp_buffer_auto answer = {0};
    if (!gw_remote_json(self->copier.remote, "GET", "/v1/templates", KP_SPAN(""), &answer, error))
        return false;
    nb_kernel kernel;
    nb_error cause;
    if (!nb_kernel_choose(self->notebook,
                          kp_json_get(kp_json_trim(kp_buffer_span(&answer)), "templates"), &kernel,
                          &cause))
        return gw_fail(error, 400, "unknown_language", "%s: %s", self->input, cause.message);
    kp_buffer_truncate(&self->recipe, self->recipe.size - 1);
    kp_buffer_add_text(&self->recipe, ",\"template\":");
    kp_json_write_string(&self->recipe, kp_span_of(kernel.name));
    kp_buffer_add_text(&self->recipe, "}");
    return true;
}

static int run_remotely(runner *self)
{
    const char *name = gw_argument(self->arguments, "session");
    char *session = self->copier.session;
    gw_error error;
    gw_remote_auto *remote = self->copier.remote =
        gw_remote_open(self->arguments, name ? GW_REMOTE_RUNNING : GW_REMOTE_OR_EMBEDDED, &error);
    if (!remote || !(name ? gw_cli_session_find(remote, name, session, &error)
                          : choose_template(self, &error)))
        return fail(self, &error);
    gw_signals_catch();
    int code = gw_run_output_open(&self->output, self->output_path, &error) &&
                       (name || gw_cli_scratch_create(remote, kp_buffer_span(&self->recipe),
                                                      session, &error))
                   ? run_in_session(self)
                   : fail(self, &error);
    gw_run_output_close(&self->output);
    if (!name && *session)
        gw_cli_scratch_delete(remote, session);
    return code;
}

static bool read_options(runner *self, gw_error *error)
{
    const gw_arguments *arguments = self->arguments;
    const char *shaping = gw_cli_session_option_given(arguments);
    bool json = gw_argument(arguments, "json"), shows = gw_argument(arguments, "show-output");
    double timeout_s = GW_MAX_SECONDS;
    if (shaping && gw_argument(arguments, "session"))
        return gw_fail(error, 400, "invalid_argument",
                       "--%s is for a new session, not for --session", shaping);
    if (json + shows + !strcmp(self->output_path, "-") > 1)
        return gw_fail(error, 400, "invalid_argument",
                       "only one of --json, --show-output and -o - can have standard output");
    if (!gw_argument_number(arguments, "timeout", 0.001, GW_MAX_SECONDS, &timeout_s, error))
        return false;
    kp_buffer_format(&self->request,
                     "{\"timeout\":%.3f,\"allow_errors\":%s,\"parameters\":", timeout_s,
                     gw_argument(arguments, "allow-errors") ? "true" : "false");
    return gw_run_write_parameters(arguments, &self->request, error) &&
           gw_run_check_files(arguments, error) &&
           gw_cli_session_request(arguments, GW_ORPHAN_TIMEOUT_S, &self->recipe, error);
}

static void name_output(const gw_arguments *arguments, kp_buffer *out)
{
    const char *input = arguments->operands[0], *given = gw_argument(arguments, "output");
    const char *dot = strrchr(input, '.');
    size_t stem = dot && !strcasecmp(dot, EXTENSION) ? (size_t)(dot - input) : strlen(input);
    if (given || !strcmp(input, "-"))
        kp_buffer_add_text(out, given ? given : "-");
    else
        kp_buffer_format(out, "%.*s.out" EXTENSION, (int)stem, input);
}

static int run_notebook(runner *self)
{
    gw_error error;
    if (!read_options(self, &error))
        return gw_cli_misuse(self->arguments, "%s", error.message);
    self->notebook = gw_run_read_notebook(self->input, &error);
    if (!self->notebook)
        return fail(self, &error);
    kp_buffer_add_text(&self->request, ",\"notebook\":");
    nb_notebook_write(self->notebook, &self->request);
    return run_remotely(self);
}

static int run(const gw_arguments *arguments)
{
    kp_buffer_auto output_path = {0};
    name_output(arguments, &output_path);
    runner self = {.arguments = arguments,
                   .input = arguments->operands[0],
                   .output_path = kp_buffer_span(&output_path).data,
                   .copier = {.arguments = arguments, .quiet = gw_argument(arguments, "quiet")}};
    int code = run_notebook(&self);
    nb_notebook_destroy(&self.notebook);
    json_decref(self.before.files);
    json_decref(self.after.files);
    kp_buffer_release(&self.recipe);
    kp_buffer_release(&self.request);
    return gw_signals_pass_on(code);
}

const gw_verb gw_verb_notebook = {
    .name = "run",
    .summary = "Run a notebook in a sandbox",
    .synopsis = "[OPTIONS] NOTEBOOK",
    .description =
        "Runs the cells in order, and saves the notebook with its outputs, also if a cell fails. "
        "Without --session it gets a sandbox of its own, from a gateway of its own if none is "
        "running. The notebook's kernel decides the template. Ctrl-C interrupts the running cell "
        "and saves what has run.\n"
        "It names the files that the notebook wrote. Saving onto the input leaves a backup beside "
        "it.\n"
        "Parameters are set after the cell tagged `parameters`, as papermill does it. A VALUE is "
        "JSON, True, False or None, and anything else is text.\n"
        "The exit code is 0, 1 for an exception, 124 for a time-out, 125 if the notebook could not "
        "be run or a file could not be copied, 130 for an interrupt and 137 if the kernel died.",
    .options =
        (const gw_option[]){
            {"output", 'o', "FILE", "where to save it, or - (default: NAME.out.ipynb beside it)"},
            {"parameter", 'p', "NAME=VALUE", "set a parameter; may be repeated"},
            {"text", 'r', "NAME=TEXT", "set one to text, whatever it looks like"},
            {"parameters", 'f', "FILE", "parameters in JSON or YAML, which those two override"},
            {"upload", 'u', "FILE", "copy a file or folder in first; may be repeated"},
            {"download", 'd', "PATH", "copy a file or folder out afterwards; may be repeated"},
            {"timeout", 0, "SECONDS", "the time for each cell (default: no limit)"},
            {"allow-errors", 0, NULL, "go on after a cell that raises an exception"},
            {"session", 's', "SESSION", "run it in this session, whose variables stay"},
            {"show-output", 0, NULL, "print the cells' text output as it comes"},
            {"quiet", 'q', NULL, "show no progress"},
            {"json", 0, NULL, "print the outcome as JSON"},
            GW_OPTIONS_NEW_SESSION,
            GW_OPTIONS_REMOTE,
            {0}},
    .examples = "cellgate run report.ipynb -o 2025.ipynb -p year=2025\n"
                "cellgate run clean.ipynb --upload sales.csv --download clean.parquet",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
