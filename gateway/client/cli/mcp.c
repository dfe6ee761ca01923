/* `cellgate mcp`: MCP on standard input and output, relayed to a gateway's /mcp.
 *
 * Tool calls run one at a time, in the order sent: a model that writes a file and runs it in one
 * turn expects that. Everything else is relayed while a call runs. */
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "gateway/base/bounds.h"
#include "gateway/base/memory.h"
#include "gateway/client/cli/sessions.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/verbs.h"
#include "gateway/net/jsonrpc/rpc.h"

#define MAX_LINE_BYTES ((size_t)128 << 20)
#define MAX_WAITING_BYTES ((size_t)256 << 20)
#define READ_BYTES ((size_t)64 << 10)
#define QUICK_LIMIT_S 60

typedef struct request {
    STAILQ_ENTRY(request) link;
    struct bridge *bridge;
    kp_buffer json;
    gw_mcp_message message;
    bool cancelled, answered;
} request;

typedef struct bridge {
    gw_remote *remote;
    kp_buffer path;
    kp_buffer line; /* What has come of the next message. Its status tells of one too long. */
    STAILQ_HEAD(, request) calls; /* The first may be running. */
    size_t waiting_bytes;
    bool input_ended, output_broken, has_called;
} bridge;

static void request_destroy(request **request_p)
{
    if (*request_p)
        kp_buffer_release(&(*request_p)->json);
    free(*request_p);
    *request_p = NULL;
}

static void emit(bridge *self, kp_span message)
{
    gw_print_json(message);
    self->output_broken |= fflush(stdout) == EOF || ferror(stdout);
}

static void emit_error(bridge *self, kp_span id, int code, const char *message, kp_span data)
{
    kp_buffer_auto response = {0};
    gw_mcp_write_error(&response, id, code, message, data);
    emit(self, kp_buffer_span(&response));
}

static bool is_stopping(const bridge *self)
{
    return self->output_broken || gw_signals_count();
}

/* A JSON body is one line, and so is the data of each event. */
static bool on_line(void *context, kp_span line)
{
    request *self = context;
    if (kp_span_is(kp_span_slice(line, 0, strlen("data:")), "data:"))
        line = kp_json_trim(kp_span_slice(line, strlen("data:"), line.size));
    if (kp_json_type_of(line) != KP_JSON_OBJECT || self->cancelled)
        return true;
    self->answered |= kp_json_get(line, "id").size > 0;
    emit(self->bridge, line);
    return true;
}

static void explain(request *self, kp_span refusal, const gw_error *error)
{
    kp_span inner = kp_json_get(refusal, "error");
    int64_t code = GW_MCP_INTERNAL_ERROR;
    kp_json_read_integer(kp_json_get(inner, "code"), &code);
    emit_error(self->bridge, self->message.id, (int)code, error->message,
               kp_json_get(inner, "data"));
}

/* Closing the connection is how a call is cancelled. */
static void relay(request *self, bool (*tick)(void *context), int timeout_s)
{
    const gw_mcp_message *message = &self->message;
    char lines[3][GW_MCP_NAME_SIZE + 32];
    snprintf(lines[0], sizeof *lines, "MCP-Protocol-Version: %s", message->version);
    snprintf(lines[1], sizeof *lines, "Mcp-Method: %s", message->method);
    snprintf(lines[2], sizeof *lines, "Mcp-Name: %s", message->name);
    const char *headers[] = {"Accept: application/json, text/event-stream",
                             *message->version ? lines[0] : NULL, lines[1],
                             *message->name ? lines[2] : NULL, NULL};
    kp_buffer_auto refusal = {0};
    const gw_call call = {.method = "POST",
                          .path = self->bridge->path.data,
                          .headers = headers,
                          .body = kp_buffer_span(&self->json),
                          .timeout_s = timeout_s,
                          .line = on_line,
                          .refusal = &refusal,
                          .tick = tick,
                          .context = self};
    gw_error error;
    if (gw_remote_call(self->bridge->remote, &call, &error))
        gw_fail(&error, 503, "unreachable", "the gateway ended the request without a response");
    if (!self->answered && !self->cancelled && !is_stopping(self->bridge))
        explain(self, kp_buffer_span(&refusal), &error);
}

static void cancel(bridge *self, kp_span id)
{
    request *each;
    STAILQ_FOREACH (each, &self->calls, link)
        each->cancelled |= gw_mcp_same_id(id, each->message.id);
}

static void take_message(bridge *self, kp_span text)
{
    __attribute__((cleanup(request_destroy))) request *taken = gw_alloc(sizeof *taken);
    taken->bridge = self;
    const gw_mcp_message *message = &taken->message;
    gw_mcp_fault fault;
    if (!gw_mcp_parse(text, &taken->json, &taken->message, &fault)) {
        emit_error(self, message->id, fault.code, fault.message, KP_SPAN(""));
    } else if (message->kind != GW_MCP_REQUEST) {
        cancel(self, gw_mcp_cancelled_id(message));
    } else if (strcmp(message->method, "tools/call") != 0) {
        relay(taken, gw_signals_none, QUICK_LIMIT_S);
    } else if (self->waiting_bytes > MAX_WAITING_BYTES) {
        emit_error(self, message->id, GW_MCP_INTERNAL_ERROR, "Too many tool calls are waiting.",
                   KP_SPAN(""));
    } else {
        self->waiting_bytes += sizeof *taken + taken->json.size;
        STAILQ_INSERT_TAIL(&self->calls, taken, link);
        taken = NULL;
    }
}

static void end_line(bridge *self)
{
    kp_span text = kp_json_trim(kp_buffer_span(&self->line));
    if (self->line.status != KP_OK)
        emit_error(self, KP_SPAN(""), GW_MCP_INVALID_REQUEST, "The message is larger than 128 MiB.",
                   KP_SPAN(""));
    else if (text.size)
        take_message(self, text);
    kp_buffer_release(&self->line);
}

/* False if nothing came. */
static bool read_input(bridge *self, int wait_ms)
{
    struct pollfd ends[] = {{.fd = self->input_ended ? -1 : STDIN_FILENO, .events = POLLIN},
                            {.fd = STDOUT_FILENO}};
    if (poll(ends, 2, wait_ms) <= 0)
        return false;
    self->output_broken |= ends[1].revents != 0;
    if (!ends[0].revents)
        return false;
    char chunk[READ_BYTES];
    ssize_t size = read(STDIN_FILENO, chunk, sizeof chunk);
    if (size < 0 && (errno == EINTR || errno == EAGAIN))
        return false;
    self->input_ended = size <= 0;
    kp_span rest = self->input_ended ? KP_SPAN("\n") : (kp_span){chunk, (size_t)size};
    for (const char *end; (end = memchr(rest.data, '\n', rest.size));) {
        size_t length = (size_t)(end - rest.data);
        kp_buffer_add(&self->line, kp_span_slice(rest, 0, length));
        end_line(self);
        rest = kp_span_slice(rest, length + 1, rest.size);
    }
    kp_buffer_add(&self->line, rest);
    return true;
}

static bool while_calling(void *context)
{
    request *self = context;
    while (!self->cancelled && !is_stopping(self->bridge) && read_input(self->bridge, 0))
        continue;
    return !self->cancelled && !is_stopping(self->bridge);
}

/* At the end of the input, the calls that were sent still run. */
static void serve(bridge *self)
{
    while (!STAILQ_EMPTY(&self->calls) || !(self->input_ended || is_stopping(self))) {
        request *call = STAILQ_FIRST(&self->calls);
        if (!call) {
            /* The limit is for a signal that comes just before the wait. */
            read_input(self, 1000);
            continue;
        }
        if (!call->cancelled && !is_stopping(self)) {
            self->has_called = true;
            relay(call, while_calling, 0);
        }
        STAILQ_REMOVE_HEAD(&self->calls, link);
        self->waiting_bytes -= sizeof *call + call->json.size;
        request_destroy(&call);
    }
}

/* `idle_timeout_s` is negative if it was not given. */
static bool write_path(bridge *self, const gw_arguments *arguments, double idle_timeout_s,
                       gw_error *error)
{
    const char *session = gw_argument(arguments, "session"), *name = gw_argument(arguments, "name"),
               *template_name = gw_argument(arguments, "template");
    char id[KP_UUID_SIZE];
    if (session) {
        if (!gw_cli_session_find(self->remote, session, id, error))
            return false;
        kp_buffer_format(&self->path, "/mcp?session=%s", id);
        return true;
    }
    kp_uuid_make(id);
    kp_buffer_add_text(&self->path, "/mcp?name=");
    gw_remote_add_name(&self->path, name ? name : id);
    if (template_name) {
        kp_buffer_add_text(&self->path, "&template=");
        gw_remote_add_name(&self->path, template_name);
    }
    if (!name)
        kp_buffer_add_text(&self->path, "&temporary=1");
    if (idle_timeout_s >= 0)
        kp_buffer_format(&self->path, "&idle_timeout=%.0f", ceil(idle_timeout_s));
    else if (gw_remote_is_embedded(self->remote))
        kp_buffer_add_text(&self->path, "&idle_timeout=0");
    return true;
}

static int bridge_until_the_end(const gw_arguments *arguments, bool keeps, double idle_timeout_s)
{
    gw_error error;
    gw_remote_auto *remote =
        gw_remote_open(arguments, keeps ? GW_REMOTE_RUNNING : GW_REMOTE_NAMED_OR_EMBEDDED, &error);
    bridge self = {.remote = remote, .line = {.limit = MAX_LINE_BYTES}};
    STAILQ_INIT(&self.calls);
    if (!remote || !write_path(&self, arguments, idle_timeout_s, &error))
        return gw_cli_fail(arguments, &error);
    gw_signals_catch();
    serve(&self);
    const gw_call goodbye = {
        .method = "DELETE", .path = self.path.data, .timeout_s = QUICK_LIMIT_S};
    bool tidy = keeps || !self.has_called || gw_remote_call(remote, &goodbye, &error) ||
                error.status == 404;
    kp_buffer_release(&self.path);
    kp_buffer_release(&self.line);
    return tidy ? EXIT_SUCCESS : gw_cli_fail(arguments, &error);
}

static int run(const gw_arguments *arguments)
{
    bool attaches = gw_argument(arguments, "session"), named = gw_argument(arguments, "name");
    if (attaches &&
        (named || gw_argument(arguments, "template") || gw_argument(arguments, "idle-timeout")))
        return gw_cli_misuse(arguments,
                             "--session goes with none of --name, --template and --idle-timeout");
    gw_error error;
    double idle_timeout_s = -1;
    if (!gw_argument_number(arguments, "idle-timeout", 0, GW_MAX_SECONDS, &idle_timeout_s, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    return gw_signals_pass_on(bridge_until_the_end(arguments, attaches || named, idle_timeout_s));
}

const gw_verb gw_verb_mcp = {
    .name = "mcp",
    .summary = "Serve MCP on standard input and output",
    .synopsis = "[--name NAME] [--template NAME] [--idle-timeout SECONDS]\n"
                "--session SESSION",
    .description =
        "Gives a model tools to run code and commands, read and write files, take snapshots and "
        "roll back, all in one sandbox. The sandbox is deleted at the end.\n"
        "With no URL set it starts a gateway of its own. --name and --session keep the sandbox, "
        "and need a gateway that is running.",
    .options = (const gw_option[]){{"name", 0, "NAME", "use the sandbox of this name, or make it"},
                                   {"session", 's', "SESSION", "use a session that exists"},
                                   {"template", 't', "NAME", "the template of a new sandbox"},
                                   {"idle-timeout", 0, "SECONDS",
                                    "delete a new sandbox when idle that long"},
                                   GW_OPTIONS_REMOTE,
                                   {0}},
    .examples =
        "cellgate mcp\n"
        "CELLGATE_URL=http://127.0.0.1:8888 CELLGATE_TOKEN=secret cellgate mcp --name sales",
    .run = run,
};
