#include "gateway/doors/e2b/process.h"

#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/media.h"
#include "gateway/base/memory.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/audience.h"
#include "gateway/doors/e2b/connect.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/doors/e2b/path.h"

/* Numbers are the gateway's own. They lie above any real pid, so `kill` hits nothing by mistake. */
#define FIRST_NUMBER 5000000
#define NUMBERS 1000000000
#define MAX_ARGUMENTS 4096

typedef struct process {
    struct process *next, **link;
    gw_session *session; /* The command holds it. */
    int64_t number;
    bool started;
    kp_buffer config; /* As the caller sent it. */
    gw_audience audience;
} process;

typedef struct gw_e2b_processes {
    process *first;
    uint32_t count; /* Of all that were started, from a random start. */
} process_table;

static void destroy(process *self, const gw_error *error)
{
    gw_audience_dismiss(&self->audience, error);
    if ((*self->link = self->next))
        self->next->link = self->link;
    kp_buffer_release(&self->config);
    free(self);
}

process_table *gw_e2b_processes_new(void)
{
    process_table *table = gw_alloc(sizeof *table);
    table->count = randombytes_uniform(NUMBERS); /* A number from before a restart is not reused. */
    return table;
}

void gw_e2b_processes_destroy(process_table *table)
{
    while (table->first) {
        gw_command_abandon(&table->first->audience.command);
        destroy(table->first, &(const gw_error){503, "stopping", 0, "The gateway is stopping."});
    }
    free(table);
}

static process_table *table_of(const gw_request *request)
{
    return ((gw_e2b_state *)gw_request_state(request))->processes;
}

static process *next_of(const gw_request *request, const gw_session *session, const process *after)
{
    process *each = after ? after->next : table_of(request)->first;
    while (each && (each->session != session || !each->started))
        each = each->next;
    return each;
}

bool gw_e2b_has_processes(const gw_request *request, const gw_session *session)
{
    return next_of(request, session, NULL);
}

static void write_start(const process *self, kp_buffer *out)
{
    kp_buffer_format(out, "{\"start\":{\"pid\":%lld}}", (long long)self->number);
}

static void on_started(void *context)
{
    process *self = context;
    kp_buffer_auto event = {0};
    self->started = true;
    write_start(self, &event);
    gw_audience_send(&self->audience, kp_buffer_span(&event));
}

static void on_output(void *context, kp_span bytes, bool is_stderr)
{
    kp_buffer_auto event = {0};
    kp_buffer_format(&event, "{\"data\":{\"%s\":\"", is_stderr ? "stderr" : "stdout");
    gw_base64_write(bytes, &event);
    kp_buffer_add_text(&event, "\"}}");
    gw_audience_send(&((process *)context)->audience, kp_buffer_span(&event));
}

static void on_done(void *context, const gw_command *command, const gw_error *failure)
{
    process *self = context;
    gw_command_outcome outcome = gw_command_outcome_of(command);
    gw_error error;
    char status[32];
    if (failure) {
        error = *failure;
    } else if (outcome.status == GW_COMMAND_TIMEOUT) {
        gw_fail(&error, 504, "timeout", "The command passed its timeout and was killed");
    } else if (gw_session_facts_of(self->session)->deleted) {
        gw_fail(&error, 502, "session_not_found", "The sandbox was not found");
    } else {
        snprintf(status, sizeof status,
                 outcome.status == GW_COMMAND_DIED ? "the sandbox ended: signal %d"
                 : outcome.signal                  ? "signal %d"
                                                   : "exit status %d",
                 outcome.signal ? outcome.signal : outcome.exit_code);
        json_auto_t *end =
            json_pack("{s:{s:i,s:b,s:s,s:s*}}", "end", "exitCode",
                      outcome.signal ? -1 : outcome.exit_code, "exited", !outcome.signal, "status",
                      status, "error", outcome.exit_code ? status : NULL);
        kp_buffer_auto event = {0};
        gw_json_write(&event, end);
        gw_audience_send(&self->audience, kp_buffer_span(&event));
        destroy(self, NULL);
        return;
    }
    destroy(self, &error);
}

/* `argv` has room for MAX_ARGUMENTS and a NULL, and points into `words`. */
static bool read_arguments(kp_span config, kp_buffer *words, const char **argv, gw_error *error)
{
    kp_span word = kp_json_get(config, "cmd"), others = gw_e2b_member(config, "args");
    size_t count = 0, cursor = 0;
    do {
        size_t start = words->size;
        if (++count > MAX_ARGUMENTS || !kp_json_read_string(words, word) ||
            strlen(kp_buffer_span(words).data + start) != words->size - start)
            return gw_fail(error, 400, "invalid_request",
                           "\"cmd\" and \"args\" must be at most %d strings, without NUL.",
                           MAX_ARGUMENTS);
        kp_buffer_add(words, KP_SPAN("\0"));
    } while (kp_json_next(others, &cursor, NULL, &word));
    if (words->status != KP_OK)
        return gw_fail(error, 413, "command_too_large", "The command is too large.");
    const char *next = words->data;
    for (size_t i = 0; i < count; i++, next += strlen(next) + 1)
        argv[i] = next;
    argv[count] = NULL;
    return true;
}

static double read_timeout(const gw_request *request)
{
    const char *text = gw_request_header(request, "Connect-Timeout-Ms");
    double seconds = text ? (double)strtoll(text, NULL, 10) / 1000 : 0;
    return seconds > 0 && seconds < GW_MAX_SECONDS ? seconds : 0;
}

static bool launch(process *self, gw_request *request, gw_error *error)
{
    static const gw_command_handlers handlers = {
        .started = on_started, .output = on_output, .done = on_done};
    kp_span body = gw_request_body(request);
    kp_buffer_auto message = {0};
    if (!(self->session = gw_e2b_sandbox(request, error)) ||
        !gw_connect_take(&body, &message, error))
        return false;
    if (gw_e2b_member(kp_buffer_span(&message), "pty").size)
        return gw_e2b_refuse(error, "PTYs");
    kp_span config = kp_json_get(kp_buffer_span(&message), "process");
    kp_buffer_auto words = {0};
    json_auto_t *env = gw_must(json_object());
    const char *argv[MAX_ARGUMENTS + 1];
    gw_e2b_path folder;
    if (!read_arguments(config, &words, argv, error) ||
        !gw_e2b_read_env(config, "envs", env, error) ||
        !gw_e2b_path_read(config, "cwd", &folder, error))
        return false;
    kp_buffer_add(&self->config, config);
    if (self->config.status != KP_OK)
        return gw_fail(error, 413, "command_too_large", "The command is too large.");
    gw_command_plan plan = {
        .argv = argv,
        .folder = folder.text,
        .env = env,
        .timeout_s = read_timeout(request),
        .more_input = !kp_span_is(kp_json_get(kp_buffer_span(&message), "stdin"), "false"),
        .discard_output = true};
    self->audience.command =
        gw_command_start(self->session, gw_request_caller(request), &plan, &handlers, self, error);
    return self->audience.command;
}

static void start(gw_request *request)
{
    gw_error error;
    process_table *table = table_of(request);
    process *self = gw_alloc(sizeof *self);
    *self = (process){.next = table->first,
                      .link = &table->first,
                      .number = FIRST_NUMBER + table->count++ % NUMBERS,
                      .config.limit = 8 * GW_MAX_COMMAND_BYTES};
    if (self->next)
        self->next->link = &self->next;
    table->first = self;
    if (launch(self, request, &error)) {
        (void)gw_audience_join(&self->audience, request, (kp_span){0}); /* It is the first. */
    } else {
        destroy(self, NULL);
        gw_connect_fail(request, &error);
    }
}

static process *find(gw_request *request, kp_span message, gw_error *error)
{
    const gw_session *session = gw_e2b_sandbox(request, error);
    if (!session)
        return NULL;
    kp_span selector = kp_json_get(message, "process");
    int64_t number = 0;
    if (!kp_json_read_integer(kp_json_get(selector, "pid"), &number)) {
        gw_e2b_refuse(error, "choosing a process other than by its pid");
        return NULL;
    }
    for (process *each = NULL; (each = next_of(request, session, each));)
        if (each->number == number)
            return each;
    gw_fail(error, 404, "process_not_found", "Process with pid %lld not found.", (long long)number);
    return NULL;
}

static void connect_to(gw_request *request)
{
    gw_error error;
    kp_span body = gw_request_body(request);
    kp_buffer_auto message = {0};
    process *self = gw_connect_take(&body, &message, &error)
                        ? find(request, kp_buffer_span(&message), &error)
                        : NULL;
    if (self) {
        kp_buffer_auto event = {0};
        write_start(self, &event);
        if (gw_audience_join(&self->audience, request, kp_buffer_span(&event)))
            return;
        gw_fail(&error, 429, "too_many_listeners", "At most %d calls may follow one command.",
                GW_MAX_AUDIENCE);
    }
    gw_connect_fail(request, &error);
}

static void list(gw_request *request)
{
    gw_error error;
    const gw_session *session = gw_e2b_sandbox(request, &error);
    if (!session) {
        gw_connect_fail(request, &error);
        return;
    }
    kp_buffer_auto body = {0};
    kp_buffer_add_text(&body, "{\"processes\":[");
    const char *comma = "";
    for (const process *each = NULL; (each = next_of(request, session, each)); comma = ",")
        kp_buffer_format(&body, "%s{\"pid\":%lld,\"config\":%s}", comma, (long long)each->number,
                         each->config.data);
    kp_buffer_add_text(&body, "]}");
    gw_answer_json(request, 200, &body);
}

static bool write_input(process *self, gw_request *request, kp_span message, gw_error *error)
{
    kp_span input = kp_json_get(message, "input");
    if (gw_e2b_member(input, "pty").size)
        return gw_e2b_refuse(error, "PTYs");
    kp_buffer_auto text = {0};
    kp_buffer_auto bytes = {0};
    (void)kp_json_read_string(&text, kp_json_get(input, "stdin")); /* It may be missing. */
    if (text.status != KP_OK || !gw_base64_read(kp_buffer_span(&text), &bytes))
        return gw_fail(error, 400, "invalid_request", "\"stdin\" must be base64.");
    return gw_command_write(self->audience.command, gw_request_caller(request),
                            kp_buffer_span(&bytes), error);
}

static process *find_in_body(gw_request *request, kp_span *body, gw_error *error)
{
    return gw_e2b_read_body(request, body, error) ? find(request, *body, error) : NULL;
}

static void send_input(gw_request *request)
{
    gw_error error;
    kp_span body;
    process *self = find_in_body(request, &body, &error);
    gw_connect_done(request, self && write_input(self, request, body, &error) ? NULL : &error);
}

static void close_input(gw_request *request)
{
    gw_error error;
    kp_span body;
    process *self = find_in_body(request, &body, &error);
    if (self)
        gw_command_end_input(self->audience.command);
    gw_connect_done(request, self ? NULL : &error);
}

static bool signal_process(process *self, kp_span name, gw_error *error)
{
    bool kills = kp_json_is(name, "SIGNAL_SIGKILL");
    if (!kills && !kp_json_is(name, "SIGNAL_SIGTERM"))
        return gw_e2b_refuse(error, "signals other than SIGKILL and SIGTERM");
    gw_command_signal(self->audience.command, kills ? SIGKILL : SIGTERM);
    return true;
}

static void send_signal(gw_request *request)
{
    gw_error error;
    kp_span body;
    process *self = find_in_body(request, &body, &error);
    bool sent = self && signal_process(self, kp_json_get(body, "signal"), &error);
    gw_connect_done(request, sent ? NULL : &error);
}

const gw_route gw_e2b_process_routes[] = {
    {"POST", "/process.Process/Start", start, 0, NULL},
    {"POST", "/process.Process/Connect", connect_to, 0, NULL},
    {"POST", "/process.Process/List", list, 0, NULL},
    {"POST", "/process.Process/SendInput", send_input, 0, NULL},
    {"POST", "/process.Process/CloseStdin", close_input, 0, NULL},
    {"POST", "/process.Process/SendSignal", send_signal, 0, NULL},
    {0},
};
