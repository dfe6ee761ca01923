#include "gateway/session/command.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "gateway/base/clock.h"
#include "gateway/base/fields.h"
#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/session/lease.h"
#include "gateway/session/side_work.h"
#include "kernelproto/clip.h"
#include "kernelproto/text.h"

/* How long the sandbox may take to confirm a kill. */
#define KILL_GRACE_MS 2000
#define SIGNAL_EXIT_BASE 128
/* The script is $0 of the outer shell, so it is never quoted or expanded on its way. */
#define CHOOSE_SHELL "command -v bash >/dev/null && exec bash -c \"$0\"; exec sh -c \"$0\""

struct gw_command {
    gw_session *session;
    gw_caller caller;
    const gw_command_handlers *handlers; /* NULL once it is abandoned. */
    void *context;
    char id[KP_UUID_SIZE]; /* Ties its audit records together. */

    kp_buffer words; /* Its arguments, each with a NUL. */
    size_t word_count;
    char *folder;
    json_t *env;
    kp_buffer input;
    bool more_input;
    double timeout_s;

    bool awaiting_lease;
    gw_lease *lease;
    gw_error error; /* Why there is no lease. */
    sb_channel *channel;
    gw_timer launch, deadline;
    bool timed_out;
    int64_t started_us;
    gw_command_outcome outcome;
    kp_clip *output[2];
};

static const char *status_name(gw_command_status status)
{
    static const char *const names[] = {"running", "ok", "error", "timeout", "died"};
    return names[status];
}

static void destroy(gw_command *command)
{
    gw_timer_stop(&command->launch);
    gw_timer_stop(&command->deadline);
    sb_channel_close(&command->channel);
    gw_lease_release(&command->lease);
    gw_session_side_work(command->session)->commands--;
    gw_session_release(&command->session);
    kp_buffer_release(&command->words);
    kp_buffer_release(&command->input);
    kp_clip_destroy(&command->output[0]);
    kp_clip_destroy(&command->output[1]);
    json_decref(command->env);
    free(command->folder);
    free(command);
}

static void audit_end(gw_command *command, const char *status)
{
    gw_command_outcome outcome = gw_command_outcome_of(command);
    json_t *details =
        json_pack("{s:s,s:s,s:i,s:f}", "id", command->id, "status", status, "exit_code",
                  outcome.exit_code, "duration_ms", (double)outcome.duration_us / 1000);
    /* It has run already, and the log reports its own failures. */
    (void)gw_session_audit(command->session, &command->caller, "command.end", (kp_span){0}, details,
                           NULL);
}

static void finish(gw_command *command, gw_command_status status, const gw_error *error)
{
    command->outcome = gw_command_outcome_of(command);
    command->outcome.status = status;
    sb_channel_close(&command->channel);
    audit_end(command, error ? error->code : status_name(status));
    if (command->handlers->done)
        command->handlers->done(command->context, command, error);
    destroy(command);
}

static void on_data(void *context, const char *data, size_t size, bool is_stderr)
{
    gw_command *command = context;
    if (command->output[is_stderr])
        kp_clip_add(command->output[is_stderr], (kp_span){data, size});
    if (command->handlers->output)
        command->handlers->output(command->context, (kp_span){data, size}, is_stderr);
}

static void on_drained(void *context)
{
    const gw_command *command = context;
    if (command->handlers->drained)
        command->handlers->drained(command->context);
}

static void on_closed(void *context, int result, const char *text, size_t size)
{
    (void)text, (void)size;
    gw_command *command = context;
    command->channel = NULL;
    if (result == -EPIPE) {
        finish(command, GW_COMMAND_DIED, NULL);
    } else if (result < 0) {
        gw_error error;
        gw_fail(&error, 409, "command_failed",
                "The sandbox cannot start the command (%s). It may be at its limit of processes or "
                "of memory.",
                strerror(result < -4095 ? EIO : -result));
        finish(command, GW_COMMAND_ERROR, &error);
    } else {
        int signal_number = WIFSIGNALED(result) ? WTERMSIG(result) : 0;
        command->outcome.signal = signal_number;
        command->outcome.exit_code =
            signal_number ? SIGNAL_EXIT_BASE + signal_number : WEXITSTATUS(result);
        finish(command,
               command->timed_out && signal_number ? GW_COMMAND_TIMEOUT
               : command->outcome.exit_code        ? GW_COMMAND_ERROR
                                                   : GW_COMMAND_OK,
               NULL);
    }
}

static void on_deadline(void *context)
{
    gw_command *command = context;
    if (command->timed_out) {
        finish(command, GW_COMMAND_TIMEOUT, NULL);
        return;
    }
    command->timed_out = true;
    sb_channel_signal(command->channel, SIGKILL);
    gw_timer_start(&command->deadline, KILL_GRACE_MS);
}

static bool queue_input(gw_command *command, kp_span bytes, gw_error *error)
{
    if (!bytes.size || (bytes.size <= GW_MAX_COMMAND_INPUT - sb_channel_queued(command->channel) &&
                        sb_channel_write(command->channel, bytes.data, bytes.size) == 0))
        return true;
    return gw_fail(error, 429, "input_backlog",
                   "Too much input waits for the session's commands. Let them read it first.");
}

static bool open_channel(gw_command *command)
{
    static const sb_channel_handlers handlers = {on_data, on_drained, on_closed};
    const char **argv = gw_alloc((command->word_count + 1) * sizeof *argv);
    const char *word = command->words.data;
    for (size_t i = 0; i < command->word_count; i++, word += strlen(word) + 1)
        argv[i] = word;
    bool with_stdin = command->input.size || command->more_input;
    command->channel = gw_lease_run(command->lease, command->folder, argv, command->env, with_stdin,
                                    &handlers, command, &command->error);
    free((void *)argv);
    if (!command->channel ||
        !queue_input(command, kp_buffer_span(&command->input), &command->error))
        return false;
    if (with_stdin && !command->more_input)
        sb_channel_end(command->channel);
    kp_buffer_release(&command->input);
    kp_buffer_release(&command->words);
    return true;
}

static void launch(void *context)
{
    gw_command *command = context;
    if (!command->lease || !open_channel(command)) {
        finish(command, GW_COMMAND_ERROR, &command->error);
        return;
    }
    command->started_us = gw_clock_us();
    if (command->timeout_s > 0)
        gw_timer_start(&command->deadline, (int64_t)ceil(command->timeout_s * 1000));
    if (command->handlers->started)
        command->handlers->started(command->context);
}

static void leased(void *context, gw_lease *lease, const gw_error *error)
{
    gw_command *command = context;
    command->awaiting_lease = false;
    command->lease = lease;
    if (error)
        command->error = *error;
    if (command->handlers)
        gw_timer_start(&command->launch, 0);
    else
        destroy(command);
}

static void add_word(gw_command *command, kp_span word)
{
    kp_buffer_add(&command->words, word);
    kp_buffer_add(&command->words, KP_SPAN("\0"));
    command->word_count++;
}

static bool take_plan(gw_command *command, const gw_command_plan *plan, gw_error *error)
{
    static const char *const shell[] = {"/bin/sh", "-c", CHOOSE_SHELL, NULL};
    for (const char *const *word = plan->argv ? plan->argv : shell; *word; word++)
        add_word(command, kp_span_of(*word));
    size_t overhead = plan->argv ? 0 : command->words.size + 1;
    if (!plan->argv)
        add_word(command, plan->script);
    if (!command->word_count ||
        (plan->script.size && memchr(plan->script.data, 0, plan->script.size)))
        return gw_fail(error, 400, "invalid_request", "Give a command, without NUL.");
    if (command->words.status != KP_OK || command->words.size - overhead > GW_MAX_COMMAND_BYTES)
        return gw_fail(error, 413, "command_too_large",
                       "A command may have %zu bytes. Upload it as a file, and run that.",
                       GW_MAX_COMMAND_BYTES);
    command->input.limit = GW_MAX_COMMAND_INPUT;
    kp_buffer_add(&command->input, plan->input);
    if (command->input.status != KP_OK)
        return gw_fail(error, 413, "command_too_large",
                       "A command's input may have %zu bytes. Upload it as a file.",
                       GW_MAX_COMMAND_INPUT);
    const char *folder = plan->folder ? plan->folder : "";
    if (asprintf(&command->folder, "%s%s%.*s", *folder == '/' ? "" : SB_GUEST_WORKSPACE,
                 *folder && *folder != '/' ? "/" : "", PATH_MAX, folder) < 0)
        abort();
    command->env = json_deep_copy(plan->env);
    command->more_input = plan->more_input;
    command->timeout_s = plan->timeout_s;
    size_t kept = (size_t)gw_session_gateway(command->session)->config->max_stream_kb << 10;
    for (int i = 0; i < 2 && !plan->discard_output; i++)
        command->output[i] = gw_must(kp_clip_new(kept));
    return true;
}

static bool audit_input(gw_command *command, const gw_caller *caller, kp_span bytes,
                        gw_error *error)
{
    return !bytes.size || gw_session_audit(command->session, caller, "command.input", bytes,
                                           json_pack("{s:s}", "id", command->id), error);
}

static bool audit_start(gw_command *command, const gw_command_plan *plan, gw_error *error)
{
    kp_buffer_auto arguments = {0};
    for (const char *const *word = plan->argv; word && *word; word++) {
        kp_buffer_add_text(&arguments, word == plan->argv ? "" : " ");
        kp_json_write_string(&arguments, kp_span_of(*word));
    }
    json_t *details =
        json_pack("{s:s,s:o}", "id", command->id, "cwd", gw_json_text(kp_span_of(command->folder)));
    return gw_session_audit(command->session, &command->caller, "command",
                            plan->argv ? kp_buffer_span(&arguments) : plan->script, details,
                            error) &&
           (plan->input_is_data || audit_input(command, &command->caller, plan->input, error));
}

gw_command *gw_command_start(gw_session *session, const gw_caller *caller,
                             const gw_command_plan *plan, const gw_command_handlers *handlers,
                             void *context, gw_error *error)
{
    gw_side_work *side = gw_session_side_work(session);
    if (side->commands == GW_MAX_COMMANDS) {
        gw_fail(error, 429, "too_many_commands",
                "A session runs at most %d commands at once. Wait for one to end.",
                GW_MAX_COMMANDS);
        return NULL;
    }
    side->commands++;
    gw_command *command = gw_alloc(sizeof *command);
    *command =
        (gw_command){.session = gw_session_hold(session),
                     .caller = *caller,
                     .handlers = handlers,
                     .context = context,
                     .awaiting_lease = true,
                     /* Unless the sandbox tells of another end. */
                     .outcome = {.exit_code = SIGNAL_EXIT_BASE + SIGKILL, .signal = SIGKILL}};
    kp_uuid_make(command->id);
    gw_loop *loop = gw_session_gateway(session)->loop;
    gw_timer_init(&command->launch, loop, launch, command);
    gw_timer_init(&command->deadline, loop, on_deadline, command);
    if (!take_plan(command, plan, error) || !audit_start(command, plan, error)) {
        destroy(command);
        return NULL;
    }
    gw_lease_take(session, GW_NEED_SANDBOX, leased, command);
    return command;
}

void gw_command_abandon(gw_command **command_p)
{
    gw_command *command = *command_p;
    *command_p = NULL;
    if (!command)
        return;
    audit_end(command, "abandoned");
    command->handlers = NULL;
    if (!command->awaiting_lease)
        destroy(command);
}

bool gw_command_write(gw_command *command, const gw_caller *caller, kp_span bytes, gw_error *error)
{
    if (!command->more_input)
        return gw_fail(
            error, 409, "input_closed",
            "The command's standard input is closed, or was not asked for at its start.");
    return audit_input(command, caller, bytes, error) && queue_input(command, bytes, error);
}

void gw_command_end_input(gw_command *command)
{
    if (command->more_input)
        sb_channel_end(command->channel);
    command->more_input = false;
}

void gw_command_signal(gw_command *command, int signal_number)
{
    sb_channel_signal(command->channel, signal_number);
}

void gw_command_hold(gw_command *command, bool held)
{
    if (command->channel)
        sb_channel_hold(command->channel, held);
}

gw_command_outcome gw_command_outcome_of(const gw_command *command)
{
    gw_command_outcome outcome = command->outcome;
    if (outcome.status == GW_COMMAND_RUNNING && command->started_us)
        outcome.duration_us = gw_clock_us() - command->started_us;
    for (int i = 0; i < 2; i++)
        outcome.truncated |= command->output[i] && kp_clip_truncated(command->output[i]);
    return outcome;
}

static void write_text(const gw_command *command, bool is_stderr, kp_buffer *out)
{
    kp_buffer_auto raw = {0};
    if (command->output[is_stderr])
        kp_clip_write(command->output[is_stderr], &raw);
    kp_buffer_fail(out, raw.status);
    kp_text_repair(out, kp_buffer_span(&raw));
}

void gw_command_write_members(const gw_command *command, kp_buffer *out)
{
    gw_command_outcome outcome = gw_command_outcome_of(command);
    kp_buffer_format(out, "\"status\":\"%s\",\"exit_code\":%d", status_name(outcome.status),
                     outcome.exit_code);
    for (int i = 0; i < 2; i++) {
        kp_buffer_auto text = {0};
        write_text(command, i, &text);
        kp_buffer_fail(out, text.status);
        kp_buffer_add_text(out, i ? ",\"stderr\":" : ",\"stdout\":");
        kp_json_write_string(out, kp_buffer_span(&text));
    }
    kp_buffer_format(out, ",\"truncated\":%s,\"duration_ms\":%.1f",
                     outcome.truncated ? "true" : "false", (double)outcome.duration_us / 1000);
}
