/* The Model Context Protocol over streamable HTTP. docs/agents.md describes it. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"
#include "gateway/doors/common/door.h"
#include "gateway/doors/mcp/call.h"
#include "gateway/session/info.h"
#include "sandbox/smallfile.h"

#define LIST_TTL_MS "300000"

#define SERVER_INFO "{\"name\":\"cellgate\",\"version\":\"" CELLGATE_VERSION "\"}"
#define OFFER                                                                                      \
    "\"capabilities\":{\"tools\":{}},\"instructions\":\"These tools share one private sandbox, "   \
    "made at the first call, whose variables and files stay between calls. It cannot see the "     \
    "user's own files: put data in with write_file.\""
#define CACHING "\"ttlMs\":" LIST_TTL_MS ",\"cacheScope\":\"private\""

typedef struct {
    gw_mcp_conversations conversations;
    gw_mcp_calls calls;
} door_state;

/* One request. Of the texts, all but `client` come from the URL and may be NULL. */
typedef struct {
    gw_request *request;
    door_state *door;
    const gw_caller *caller;
    const char *client, *session, *name, *template_name;
    int64_t idle_timeout_s; /* -1 if it is not given. */
    int64_t temporary;      /* 1 if a program made the name up, so the sandbox may expire. */
    gw_mcp_message message;
} exchange;

static void refuse(const exchange *self, unsigned status, int code, const char *message,
                   kp_span data)
{
    kp_buffer_auto body = {0};
    gw_mcp_write_error(&body, self->message.id, code, message, data);
    gw_answer_json(self->request, status, &body);
}

static void respond(const exchange *self, kp_span members)
{
    kp_buffer_auto body = {0};
    gw_mcp_write_result(&body, self->message.id, *self->message.version, members);
    gw_answer_json(self->request, 200, &body);
}

static bool is_name(const char *text)
{
    return !text || gw_config_name_is_valid(text);
}

static bool read_address(exchange *self, gw_request *request, gw_error *error)
{
    static const char *const keys[] = {"session",      "name",      "template",
                                       "idle_timeout", "temporary", NULL};
    const char *client = gw_request_header(request, "Mcp-Session-Id");
    *self = (exchange){.request = request,
                       .door = gw_request_state(request),
                       .caller = gw_request_caller(request),
                       .client = client ? client : "",
                       .session = gw_request_query(request, "session"),
                       .name = gw_request_query(request, "name"),
                       .template_name = gw_request_query(request, "template"),
                       .idle_timeout_s = -1};
    if (!gw_request_check_origin(request, error) || !gw_request_query_check(request, keys, error) ||
        !gw_request_query_integer(request, "idle_timeout", 0, (int64_t)GW_MAX_SECONDS,
                                  &self->idle_timeout_s, error) ||
        !gw_request_query_integer(request, "temporary", 0, 1, &self->temporary, error))
        return false;
    if (self->session && (self->name || self->template_name || self->idle_timeout_s >= 0))
        return gw_fail(error, 400, "invalid_request",
                       "?session= names a session that exists, and goes with no other key.");
    if (!is_name(self->name) || !is_name(self->template_name))
        return gw_fail(error, 400, "invalid_request",
                       "A name has up to %d letters, digits, dots, dashes and underscores.",
                       GW_NAME_SIZE - 1);
    return strlen(self->client) < KP_UUID_SIZE ||
           gw_fail(error, 404, "session_not_found", "This gateway gave no such Mcp-Session-Id.");
}

/* Whether the URL says which sandbox to use. If not, the Mcp-Session-Id does. */
static bool is_addressed(const exchange *self)
{
    return self->session || self->name;
}

static const char *key_of(const exchange *self, char key[GW_MCP_KEY_SIZE])
{
    snprintf(key, GW_MCP_KEY_SIZE, "%s%s",
             self->name ? GW_MCP_NAMED_KEY : "client:", self->name ? self->name : self->client);
    return key;
}

static gw_mcp_conversation *open_conversation(const exchange *self)
{
    char key[GW_MCP_KEY_SIZE];
    return gw_mcp_conversation_open(&self->door->conversations, self->caller, key_of(self, key));
}

static gw_mcp_conversation *find_conversation(const exchange *self, gw_error *error)
{
    char key[GW_MCP_KEY_SIZE];
    gw_mcp_conversation *found =
        gw_mcp_conversation_find(&self->door->conversations, self->caller, key_of(self, key));
    if (!found && !*self->client && !self->name)
        gw_fail(error, 400, "invalid_request",
                "Send initialize and repeat its Mcp-Session-Id, or add ?name=NAME to the URL.");
    else if (!found)
        gw_fail(error, 404, "session_not_found",
                "This conversation has ended, or never began. Send initialize for a new one.");
    return found;
}

/* Checks what the address names, before anything is made. */
static bool locate(const exchange *self, gw_mcp_place *place, gw_error *error)
{
    *place = (gw_mcp_place){.client = self->client};
    if (self->session)
        return (place->session = gw_session_find(gw_request_gateway(self->request), self->caller,
                                                 self->session, error));
    return self->name || (place->conversation = find_conversation(self, error));
}

/* Appends the kernel's language. False if the URL names a template that does not exist. */
static bool find_language(const exchange *self, const gw_session *session, kp_buffer *out,
                          gw_error *error)
{
    const char *name = session ? gw_session_facts_of(session)->template_name : self->template_name;
    json_auto_t *templates = gw_templates_describe(
        gw_request_gateway(self->request), session ? GW_SELF : gw_request_caller(self->request));
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *each = json_array_get(templates, i);
        if (!strcmp(sb_json_text(each, "name"), name ? name : GW_DEFAULT_TEMPLATE)) {
            kp_buffer_add_text(out, sb_json_text(each, "language"));
            return true;
        }
    }
    return !self->template_name ||
           gw_fail(error, 400, "template_not_found",
                   "There is no template \"%s\". GET /v1/templates lists them.", name);
}

/* Appends an array. Without a handshake, only the URL can keep conversations apart. */
static void write_versions(const exchange *self, kp_buffer *out)
{
    kp_buffer_add_text(out, is_addressed(self) ? "[\"" GW_MCP_STATELESS_VERSION "\"," : "[");
    for (const char *const *version = gw_mcp_handshake_versions; *version; version++)
        kp_buffer_format(out, "\"%s\"%s", *version, version[1] ? "," : "]");
}

static void initialize(exchange *self)
{
    gw_error error;
    gw_mcp_place place = {0};
    kp_buffer_auto language = {0}, members = {0};
    if ((is_addressed(self) && !locate(self, &place, &error)) ||
        !find_language(self, place.session, &language, &error)) {
        gw_answer_error(self->request, &error);
        return;
    }
    char client[KP_UUID_SIZE], version[GW_MCP_NAME_SIZE];
    kp_uuid_make(client);
    gw_request_add_header(self->request, "Mcp-Session-Id", client);
    exchange greeted = *self;
    greeted.client = client;
    if (!is_addressed(self))
        open_conversation(&greeted);
    kp_json_read_name(kp_json_get(self->message.params, "protocolVersion"), version,
                      sizeof version);
    kp_buffer_format(&members, "\"protocolVersion\":\"%s\",\"serverInfo\":" SERVER_INFO "," OFFER,
                     gw_mcp_is_handshake_version(version) ? version : *gw_mcp_handshake_versions);
    respond(self, kp_buffer_span(&members));
}

static void discover(exchange *self)
{
    kp_buffer_auto members = {0};
    kp_buffer_add_text(&members, OFFER "," CACHING ",\"_meta\":{"
                                       "\"io.modelcontextprotocol/serverInfo\":" SERVER_INFO
                                       "},\"supportedVersions\":");
    write_versions(self, &members);
    respond(self, kp_buffer_span(&members));
}

static void ping(exchange *self, gw_mcp_place *place)
{
    (void)place;
    respond(self, KP_SPAN(""));
}

static void list_tools(exchange *self, gw_mcp_place *place)
{
    gw_error error;
    kp_buffer_auto language = {0}, members = {0};
    if (!find_language(self, place->session, &language, &error)) {
        gw_answer_error(self->request, &error);
        return;
    }
    kp_buffer_format(&members, "%s\"tools\":", *self->message.version ? CACHING "," : "");
    gw_mcp_tools_write(kp_buffer_span(&language).data, &members);
    respond(self, kp_buffer_span(&members));
}

/* Appends the body of POST /v1/sessions. Names need no escapes. */
static void write_recipe(const exchange *self, kp_buffer *out)
{
    kp_buffer_add_text(out, "{\"metadata\":{\"door\":\"mcp\"");
    if (self->name)
        kp_buffer_format(out, ",\"name\":\"%s\"", self->name);
    kp_buffer_add_text(out, "}");
    if (self->template_name)
        kp_buffer_format(out, ",\"template\":\"%s\"", self->template_name);
    bool lasts = self->name && !self->temporary;
    if (lasts)
        kp_buffer_add_text(out, ",\"ttl\":0");
    if (self->idle_timeout_s >= 0)
        kp_buffer_format(out, ",\"idle_timeout\":%lld", (long long)self->idle_timeout_s);
    else if (lasts || gw_request_gateway(self->request)->config->idle_timeout_s <= 0)
        kp_buffer_format(out, ",\"idle_timeout\":%d", lasts ? 0 : GW_MCP_IDLE_TIMEOUT_S);
    kp_buffer_add_text(out, "}");
}

static void call_tool(exchange *self, gw_mcp_place *place)
{
    gw_mcp_tool tool;
    if (!gw_mcp_tool_find(self->message.name, &tool)) {
        gw_error error;
        gw_fail(&error, 200, "", "There is no tool \"%s\". tools/list names them.",
                self->message.name);
        refuse(self, 200, GW_MCP_INVALID_PARAMS, error.message, KP_SPAN(""));
        return;
    }
    kp_buffer_auto recipe = {0};
    write_recipe(self, &recipe);
    place->recipe = kp_buffer_span(&recipe);
    if (self->name)
        place->conversation = open_conversation(self);
    gw_mcp_call_start(&self->door->calls, self->request, &self->message, tool, place);
}

static bool header_is(const exchange *self, const char *name, const char *text)
{
    const char *value = gw_request_header(self->request, name);
    return !*text || (value && !strcmp(value, text));
}

/* False if it has answered. */
static bool check_version(const exchange *self)
{
    const gw_mcp_message *message = &self->message;
    const char *header = gw_request_header(self->request, "MCP-Protocol-Version");
    const char *version = *message->version ? message->version : header;
    if (*message->version) {
        /* A proxy may have judged the request by these headers alone. */
        if (!header_is(self, "MCP-Protocol-Version", version) ||
            !header_is(self, "Mcp-Method", message->method) ||
            !header_is(self, "Mcp-Name", message->name)) {
            refuse(
                self, 400, GW_MCP_HEADER_MISMATCH,
                "The headers MCP-Protocol-Version, Mcp-Method and Mcp-Name must repeat the body.",
                KP_SPAN(""));
            return false;
        }
        if (!strcmp(version, GW_MCP_STATELESS_VERSION) &&
            (is_addressed(self) || !strcmp(message->method, "server/discover")))
            return true;
    } else if (!header || gw_mcp_is_handshake_version(header) ||
               !strcmp(message->method, "initialize")) {
        return true;
    }
    kp_buffer_auto data = {0};
    kp_buffer_add_text(&data, "{\"requested\":");
    kp_json_write_string(&data, kp_span_of(version));
    kp_buffer_add_text(&data, ",\"supported\":");
    write_versions(self, &data);
    kp_buffer_add_text(&data, "}");
    refuse(self, 400, GW_MCP_UNSUPPORTED_VERSION,
           "Unsupported protocol version. " GW_MCP_STATELESS_VERSION
           " is named in each request's _meta, and needs ?name=NAME or ?session=ID in the URL.",
           kp_buffer_span(&data));
    return false;
}

static void dispatch(exchange *self)
{
    static const struct {
        const char *name;
        void (*handle)(exchange *self, gw_mcp_place *place);
    } methods[] = {{"tools/call", call_tool}, {"tools/list", list_tools}, {"ping", ping}};
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        if (strcmp(self->message.method, methods[i].name) != 0)
            continue;
        gw_error error;
        gw_mcp_place place;
        if (locate(self, &place, &error))
            methods[i].handle(self, &place);
        else
            gw_answer_error(self->request, &error);
        return;
    }
    /* After a handshake, a 404 would mean that the conversation is over. */
    refuse(self, *self->message.version ? 404 : 200, GW_MCP_METHOD_NOT_FOUND,
           "Method not found. This server offers only tools.", KP_SPAN(""));
}

static void post(gw_request *request)
{
    exchange self;
    gw_error error;
    gw_mcp_fault fault;
    kp_buffer_auto storage = {0};
    if (!read_address(&self, request, &error)) {
        gw_answer_error(request, &error);
    } else if (!gw_mcp_parse(gw_request_body(request), &storage, &self.message, &fault)) {
        refuse(&self, 400, fault.code, fault.message, KP_SPAN(""));
    } else if (self.message.kind != GW_MCP_REQUEST) {
        kp_span id = gw_mcp_cancelled_id(&self.message);
        gw_mcp_calls_cancel(&self.door->calls, self.caller, self.client, &id);
        gw_answer_empty(request, 202);
    } else if (!check_version(&self)) {
        return;
    } else if (!strcmp(self.message.method, "initialize")) {
        initialize(&self);
    } else if (!strcmp(self.message.method, "server/discover")) {
        discover(&self);
    } else {
        dispatch(&self);
    }
}

/* A client's goodbye ends only a sandbox that was its own. */
static void end(gw_request *request)
{
    exchange self;
    gw_error error;
    if (!read_address(&self, request, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    gw_mcp_calls_cancel(&self.door->calls, self.caller, self.client, NULL);
    if (self.session || (self.name && *self.client)) {
        gw_answer_empty(request, 204);
        return;
    }
    gw_mcp_conversation *conversation = find_conversation(&self, &error);
    if (conversation)
        gw_mcp_conversation_end(conversation, self.caller, gw_answer_done, request);
    else
        gw_answer_error(request, &error);
}

static void *start(gw_gateway *gateway, gw_error *error)
{
    (void)error;
    door_state *self = gw_alloc(sizeof *self);
    gw_mcp_conversations_init(&self->conversations, gateway);
    return self;
}

static void stop(void *state)
{
    door_state *self = state;
    gw_mcp_calls_release(&self->calls);
    gw_mcp_conversations_release(&self->conversations);
    free(self);
}

static unsigned write_error(const gw_request *request, const gw_error *error, kp_buffer *out)
{
    (void)request;
    char data[128];
    snprintf(data, sizeof data, "{\"code\":\"%s\"}", error->code);
    gw_mcp_write_error(out, KP_SPAN(""),
                       error->status < 500 ? GW_MCP_INVALID_REQUEST : GW_MCP_INTERNAL_ERROR,
                       error->message, kp_span_of(data));
    return error->status;
}

/* GET gets 405, which tells a client that the server starts no messages of its own. */
static const gw_route routes[] = {
    {.method = "POST", .pattern = "/mcp", .handle = post},
    {.method = "DELETE", .pattern = "/mcp", .handle = end},
    {0},
};

const gw_door gw_mcp_door = {.name = "mcp",
                             .tables = (const gw_route *const[]){routes, NULL},
                             .prefix = "/mcp",
                             .start = start,
                             .stop = stop,
                             .write_error = write_error};
