/* `cellgate exec`. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/bounds.h"
#include "gateway/client/cli/display.h"
#include "gateway/client/cli/running.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/source.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"

#define MAX_CODE_BYTES ((size_t)64 << 20)

typedef struct {
    const gw_arguments *arguments;
    gw_remote *remote;
    char session[KP_UUID_SIZE], cell[KP_UUID_SIZE];
    bool json, cancelled, failed;
    gw_display display;
    kp_buffer result;
    gw_error error; /* Of a handler, if `failed`. */
} runner;

static bool read_code(const gw_arguments *arguments, kp_buffer *code, gw_error *error)
{
    const char *given = gw_argument(arguments, "code");
    if (!given)
        return gw_source_read(arguments->operand_count ? arguments->operands[0] : "-", code, error);
    kp_buffer_add_text(code, given);
    size_t valid = kp_text_valid_size(kp_buffer_span(code));
    return valid == code->size || gw_fail(error, 400, "invalid_argument",
                                          "the code is not UTF-8, from byte %zu on", valid);
}

static void write_script(const gw_arguments *arguments, kp_buffer *out)
{
    kp_buffer_format(out, "{\"final\":%s,\"argv\":[",
                     gw_argument(arguments, "session") ? "false" : "true");
    if (!arguments->operand_count)
        kp_buffer_add_text(out, gw_argument(arguments, "code") ? "\"-c\"" : "\"-\"");
    for (int i = 0; i < arguments->operand_count; i++) {
        kp_buffer_add_text(out, i ? "," : "");
        kp_json_write_string(out, kp_span_of(arguments->operands[i]));
    }
    kp_buffer_add_text(out, "]}");
}

static void write_request(const gw_arguments *arguments, kp_span code, double timeout_s,
                          kp_buffer *out)
{
    kp_buffer_format(out, "{\"timeout\":%.3f,\"code\":", timeout_s);
    kp_json_write_string(out, code);
    kp_buffer_add_text(out, ",\"script\":");
    write_script(arguments, out);
    kp_buffer_add_text(out, ",\"stdin\":[");
    const char *line, *separator = "";
    for (size_t cursor = 0; (line = gw_argument_next(arguments, "input", &cursor));) {
        kp_buffer_add_text(out, separator);
        kp_json_write_string(out, kp_span_of(line));
        separator = ",";
    }
    kp_buffer_add_text(out, "]}");
}

static bool on_event(void *context, kp_span event)
{
    runner *self = context;
    static const char *const names[] = {"type", "id"};
    kp_span members[2];
    kp_json_pick(event, names, 2, members);
    if (!*self->cell)
        kp_json_read_name(members[1], self->cell, sizeof self->cell);
    if (kp_json_is(members[0], "result")) {
        kp_buffer_add(&self->result, event);
    } else if (kp_json_is(members[0], "failure")) {
        self->failed = !gw_cli_event_fail(event, &self->error);
    } else if (!self->json) {
        self->failed = !gw_display_event(&self->display, event, &self->error);
    }
    return !self->failed;
}

static void cancel(runner *self)
{
    if (self->cancelled || !*self->cell)
        return;
    self->cancelled = true;
    gw_cli_cell_cancel(self->remote, self->session, self->cell);
}

static bool on_tick(void *context)
{
    if (gw_signals_count())
        cancel(context);
    return gw_signals_count() < 2;
}

/* That of sys.exit, whose argument is the error's value. */
static int exit_code_of(kp_span error)
{
    char text[32];
    int64_t code = EXIT_FAILURE;
    if (!kp_json_is(kp_json_get(error, "ename"), "SystemExit") ||
        !kp_json_read_name(kp_json_get(error, "evalue"), text, sizeof text))
        return -1;
    if (!*text || !strcmp(text, "None"))
        return EXIT_SUCCESS;
    return kp_json_read_integer(kp_span_of(text), &code) ? (int)(code & 0xff) : -1;
}

static void print_error(kp_span error)
{
    kp_span traceback = kp_json_get(error, "traceback");
    /* Of sys.exit with a message, Python prints only the message. */
    bool has_traceback =
        kp_json_inside(traceback).size && !kp_json_is(kp_json_get(error, "ename"), "SystemExit");
    if (gw_display_string(STDERR_FILENO, has_traceback ? traceback : kp_json_get(error, "evalue")))
        fputc('\n', stderr);
}

/* A cell that succeeded can have errors among its outputs, as when a figure cannot be drawn. */
static void print_error_outputs(kp_span outputs)
{
    kp_span output;
    for (size_t cursor = 0; kp_json_next(outputs, &cursor, NULL, &output);) {
        if (!kp_json_is(kp_json_get(output, "output_type"), "error"))
            continue;
        gw_display_string(STDERR_FILENO, kp_json_get(output, "ename"));
        fputs(": ", stderr);
        gw_display_string(STDERR_FILENO, kp_json_get(output, "evalue"));
        fputc('\n', stderr);
    }
}

/* The result without the event's "type". */
static void print_result(kp_span event)
{
    kp_span name, value;
    kp_buffer_auto line = {.limit = event.size + 1};
    for (size_t cursor = 0; kp_json_next(event, &cursor, &name, &value);)
        if (!kp_json_is(name, "type"))
            kp_buffer_format(&line, "%s%.*s:%.*s", line.size ? "," : "{", (int)name.size, name.data,
                             (int)value.size, value.data);
    kp_buffer_add_text(&line, "}");
    gw_print_json(line.status ? event : kp_buffer_span(&line));
}

static int conclude(const runner *self)
{
    kp_span result = kp_buffer_span(&self->result);
    kp_span status = kp_json_get(result, "status"), error = kp_json_get(result, "error");
    int chosen = exit_code_of(error);
    if (self->json)
        print_result(result);
    else if (chosen < 0 && kp_json_type_of(error) == KP_JSON_OBJECT)
        print_error(error);
    else if (kp_json_is(status, "ok"))
        print_error_outputs(kp_json_get(result, "outputs"));
    if (kp_json_is(status, "timeout"))
        fputs("cellgate exec: the cell timed out\n", stderr);
    if (kp_json_is_true(kp_json_get(result, "state_lost")) &&
        gw_argument(self->arguments, "session"))
        fputs("cellgate exec: the session's earlier variables are lost\n", stderr);
    return chosen >= 0 && kp_json_is(status, "error") ? chosen : gw_cli_exit_code(status);
}

static int fail(const gw_arguments *arguments, const gw_error *error)
{
    /* A reader such as head has all that it wants. */
    if (!strcmp(error->code, "closed"))
        return 128 + SIGPIPE;
    if (!gw_signals_count())
        gw_cli_fail(arguments, error);
    return GW_EXIT_NOT_RUN;
}

static int run_cell(runner *self, kp_span request)
{
    char path[KP_UUID_SIZE + 32];
    snprintf(path, sizeof path, "/v1/sessions/%s/execute", self->session);
    const gw_call call = {.method = "POST",
                          .path = path,
                          .body = request,
                          .line = on_event,
                          .tick = on_tick,
                          .context = self};
    gw_error error;
    if (gw_remote_call(self->remote, &call, &error))
        gw_fail(&error, 503, "unreachable", "the gateway ended the answer before the result");
    if (self->result.size)
        return conclude(self);
    cancel(self);
    return fail(self->arguments, self->failed ? &self->error : &error);
}

static int run_in_new_session(runner *self, kp_span recipe, kp_span request)
{
    gw_error error;
    if (!gw_cli_scratch_create(self->remote, recipe, self->session, &error))
        return fail(self->arguments, &error);
    int code = gw_signals_count() ? GW_EXIT_INTERRUPTED : run_cell(self, request);
    gw_cli_scratch_delete(self->remote, self->session);
    return code;
}

static int run_remotely(const gw_arguments *arguments, kp_span recipe, kp_span request)
{
    const char *name = gw_argument(arguments, "session"), *plots = gw_argument(arguments, "plots");
    gw_error error;
    gw_remote_auto *remote =
        gw_remote_open(arguments, name ? GW_REMOTE_RUNNING : GW_REMOTE_OR_EMBEDDED, &error);
    runner self = {.arguments = arguments,
                   .remote = remote,
                   .json = gw_argument(arguments, "json"),
                   .display.folder = !plots   ? "."
                                     : *plots ? plots
                                              : NULL,
                   .result.limit = GW_REMOTE_MAX_ANSWER_BYTES};
    if (!remote || (name && !gw_cli_session_find(remote, name, self.session, &error)))
        return fail(arguments, &error);
    gw_signals_catch();
    int code = name ? run_cell(&self, request) : run_in_new_session(&self, recipe, request);
    kp_buffer_release(&self.result);
    return code;
}

static int run(const gw_arguments *arguments)
{
    bool has_code = gw_argument(arguments, "code");
    const char *shaping = gw_cli_session_option_given(arguments);
    if (has_code && arguments->operand_count)
        return gw_cli_misuse(arguments, "give -c or a file, not both");
    if (!has_code && !arguments->operand_count && isatty(STDIN_FILENO))
        return gw_cli_misuse(arguments, "give -c CODE, a file, or - to type the code");
    if (shaping && gw_argument(arguments, "session"))
        return gw_cli_misuse(arguments, "--%s is for a new session, not for --session", shaping);
    gw_error error;
    double timeout_s = 0;
    kp_buffer_auto code = {.limit = MAX_CODE_BYTES}, recipe = {0}, request = {0};
    if (!gw_argument_number(arguments, "timeout", 0.001, GW_MAX_SECONDS, &timeout_s, &error) ||
        !gw_cli_session_request(arguments, GW_ORPHAN_TIMEOUT_S, &recipe, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    if (!read_code(arguments, &code, &error))
        return fail(arguments, &error);
    write_request(arguments, kp_buffer_span(&code), timeout_s, &request);
    return gw_signals_pass_on(
        run_remotely(arguments, kp_buffer_span(&recipe), kp_buffer_span(&request)));
}

const gw_verb gw_verb_exec = {
    .name = "exec",
    .summary = "Run code in a sandbox",
    .synopsis = "[OPTIONS] -c CODE\n"
                "[OPTIONS] [FILE | -] [-- ARGUMENT...]",
    .description =
        "Runs one cell, prints its output as it comes, and saves its plots as plot-N.png. Without "
        "--session the cell gets a sandbox of its own, from a gateway of its own if none is "
        "running. Ctrl-C interrupts the cell, and a second one stops waiting for it.\n"
        "A Python file runs as it does with python FILE, and gets the arguments in sys.argv.\n"
        "The exit code is 0, 1 for an exception, N for sys.exit(N), 124 for a time-out, 125 if the "
        "cell could not be run, 130 for an interrupt and 137 if the kernel died.",
    .options =
        (const gw_option[]){
            {"code", 'c', "CODE", "the code itself"},
            {"session", 's', "SESSION", "run it in this session, whose variables stay"},
            {"timeout", 0, "SECONDS", "interrupt it after that long (default: never)"},
            {"input", 'i', "LINE", "the answer to an input(); may be repeated"},
            {"plots", 0, "DIR", "where plots go, or \"\" for nowhere (default: .)"},
            {"json", 0, NULL, "print only the execution result, with the plots inside"},
            GW_OPTIONS_NEW_SESSION,
            GW_OPTIONS_REMOTE,
            {0}},
    .examples = "cellgate exec -c 'print(6 * 7)'\n"
                "cellgate exec analysis.py --timeout 60 --plots charts\n"
                "cellgate exec train.py -- --epochs 3\n"
                "echo 'df.describe()' | cellgate exec --session 3f2a",
    .most_operands = -1,
    .run = run,
};
