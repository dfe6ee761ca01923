#include "gateway/doors/jupyter/channels.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/log.h"
#include "gateway/base/memory.h"
#include "gateway/doors/jupyter/linger.h"
#include "gateway/net/frontend/backlog.h"
#include "gateway/net/frontend/prompt.h"
#include "gateway/net/http/upgrade.h"
#include "gateway/net/websocket/delivery.h"
#include "gateway/net/websocket/handshake.h"
#include "gateway/output/adapter.h"
#include "gateway/session/client.h"
#include "gateway/store/spare_files.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

#define RECEIPTS "receipts"
/* A trait of a kept client. */
#define ADAPTED 1U

/* It lives while it has a client of the core, a socket or an upgrade under way. */
typedef struct gw_channel {
    TAILQ_ENTRY(gw_channel) link; /* Those that are away are in the order that they left. */
    gw_jupyter *door;
    gw_session *session;
    gw_caller caller;
    char name[KP_MAX_NAME_BYTES + 1]; /* The session_id. Without one there is no coming back. */
    gw_client *client;
    gw_backlog *backlog;
    gw_receipt *receipt; /* For one with a name. */
    uint64_t last_number;
    gw_adapter adapter;
    gw_socket *socket;
    gw_websocket *websocket;
    bool replaced; /* The socket is making way for a newer one. */
    unsigned upgrades, restarts;
    kp_message *prompt;
    int64_t prompt_wait_ms;
    gw_timer away_timer, prompt_timer;
} channel;

typedef struct {
    channel *channel;
    kp_framing framing;
} upgrade;

static size_t max_message_bytes(const channel *self)
{
    return (size_t)self->door->gateway->config->max_message_mb << 20;
}

static bool is_away(const channel *self)
{
    return !self->websocket && !self->upgrades;
}

static void release_socket(channel *self)
{
    gw_websocket_destroy(&self->websocket);
    if (self->socket)
        gw_socket_close(&self->socket);
}

static void free_channel(channel *self)
{
    TAILQ_REMOVE(&self->door->channels, self, link);
    if (self->client)
        gw_client_detach(&self->client);
    release_socket(self);
    gw_timer_stop(&self->away_timer);
    gw_timer_stop(&self->prompt_timer);
    if (self->receipt && !self->door->stopping)
        gw_receipt_remove(self->receipt);
    gw_receipt_destroy(&self->receipt);
    gw_backlog_destroy(&self->backlog);
    gw_adapter_release(&self->adapter);
    kp_message_release(&self->prompt);
    gw_session_release(&self->session);
    free(self);
}

/* For a channel that has lost its client of the core. */
static void wind_up(channel *self, gw_close_code code, const char *reason)
{
    if (self->websocket)
        gw_websocket_close(self->websocket, code, reason);
    else if (is_away(self))
        free_channel(self);
}

static void watch_prompt(channel *self)
{
    if (!self->prompt || self->websocket)
        gw_timer_stop(&self->prompt_timer);
    else if (!gw_timer_is_running(&self->prompt_timer))
        gw_timer_start(&self->prompt_timer, self->prompt_wait_ms);
}

static bool push(void *context, kp_message *message)
{
    channel *self = context;
    return gw_backlog_push(self->backlog, message, (kp_span){0}, self->last_number);
}

static void on_kernel_message(void *context, kp_message *message, kp_span route)
{
    (void)route; /* This door sends none. */
    channel *self = context;
    if (self->restarts && kp_message_is_status(message, "restarting"))
        return;
    self->last_number = gw_client_message_number(self->client);
    if (!gw_adapter_send(&self->adapter, message, &(gw_sink){push, self})) {
        gw_client_detach(&self->client);
        gw_backlog_clear(self->backlog);
        wind_up(self, GW_CLOSE_TRY_LATER, "this client fell too far behind, and lost messages");
        return;
    }
    gw_prompt_track(&self->prompt, message);
    watch_prompt(self);
    if (self->websocket)
        gw_websocket_wake(self->websocket);
}

/* Frontends connect again after any code but 1000 and 1001. */
static void on_ended(void *context, const gw_error *why)
{
    channel *self = context;
    self->client = NULL;
    bool revoked = why->status == 401 || why->status == 403;
    if (revoked)
        gw_backlog_clear(self->backlog);
    self->door->stopping |= why->status == 503;
    gw_close_code code = why->status == 404 ? GW_CLOSE_NORMAL : GW_CLOSE_RESTARTING;
    wind_up(self, revoked ? GW_CLOSE_POLICY : code, why->message);
}

/* An open prompt is listed even if the peer has it, since its input may have to be ended. */
static void on_list(void *context, gw_client_visit *visit, void *visitor)
{
    channel *self = context;
    if (self->prompt)
        visit(visitor, self->prompt, 0);
    gw_backlog_list(self->backlog, visit, visitor);
}

static const gw_client_handlers client_handlers = {on_kernel_message, on_ended, on_list};

static void on_prompt_time(void *context)
{
    channel *self = context;
    kp_message_auto *reply = gw_prompt_end_input(&self->prompt);
    if (reply && self->client)
        gw_client_send(self->client, reply, (kp_span){0});
}

static void on_away_time(void *context)
{
    if (is_away(context))
        free_channel(context);
}

static void limit_away(gw_jupyter *door, const gw_session *session)
{
    size_t count = 0;
    channel *each, *first = NULL;
    TAILQ_FOREACH (each, &door->channels, link)
        if (each->session == session && is_away(each) && count++ == 0)
            first = each;
    if (count > GW_MAX_AWAY_CLIENTS)
        free_channel(first);
}

/* `returning` is for when the client, or the gateway, has said that it is restarting. */
static void go_away(channel *self, bool returning)
{
    if (returning)
        gw_linger_await_client(self->door, self->session);
    else
        gw_linger_client_left(self->door, self->session);
    if (!is_away(self))
        return;
    if (!self->client || !*self->name) {
        free_channel(self);
        return;
    }
    gw_client_set_connected(self->client, false);
    gw_backlog_set_limit(self->backlog, GW_BACKLOG_BYTES);
    gw_timer_start(&self->away_timer, GW_AWAY_MS);
    watch_prompt(self);
    TAILQ_REMOVE(&self->door->channels, self, link);
    TAILQ_INSERT_TAIL(&self->door->channels, self, link);
    limit_away(self->door, self->session);
}

static void on_client_message(void *context, kp_message *message)
{
    channel *self = context;
    if (message->channel == KP_IOPUB) {
        gw_websocket_close(self->websocket, GW_CLOSE_BAD_PAYLOAD,
                           "a client may send on shell, control and stdin only");
        return;
    }
    gw_prompt_track(&self->prompt, message);
    gw_client_send(self->client, message, (kp_span){0});
}

static void on_fill(void *context)
{
    channel *self = context;
    if (self->replaced)
        return;
    if (self->client && gw_backlog_first_number(self->backlog))
        gw_client_commit(self->client);
    gw_backlog_fill(self->backlog, self->websocket);
}

/* For the end of a socket: what the peer did not get is sent again on the next one. */
static void rewind_backlog(channel *self)
{
    gw_backlog_rewind(self->backlog, gw_websocket_delivered(self->websocket));
    uint64_t first = gw_backlog_first_number(self->backlog);
    if (!self->receipt)
        return;
    gw_receipt_reset(self->receipt, first ? first - 1 : self->last_number);
    if (self->door->stopping)
        gw_tcp_discard_unsent(gw_socket_fd(self->socket));
}

static void on_closed(void *context, unsigned code, const char *reason)
{
    channel *self = context;
    char number[16];
    snprintf(number, sizeof number, "%u", code);
    gw_log(GW_LOG_DEBUG, "websocket.close", "session", gw_session_facts_of(self->session)->id,
           "code", number, "reason", reason);
    rewind_backlog(self);
    release_socket(self);
    self->prompt_wait_ms =
        code == GW_CLOSE_ABNORMAL ? GW_PROMPT_AFTER_LOSS_MS : GW_PROMPT_AFTER_CLOSE_MS;
    go_away(self, code == GW_CLOSE_RESTARTING);
}

/* The old socket is likely half dead, so nothing waits for it. */
static void replace_socket(channel *self)
{
    rewind_backlog(self);
    self->replaced = true;
    gw_websocket_close(self->websocket, GW_CLOSE_NORMAL, "a newer socket has this session_id");
    gw_websocket_flush(self->websocket);
    release_socket(self);
    self->replaced = false;
}

static void take_socket(channel *self, gw_socket *socket, kp_framing framing, kp_span early)
{
    static const gw_websocket_handlers handlers = {on_client_message, on_fill, on_closed};
    if (self->websocket)
        replace_socket(self);
    const gw_websocket_plan plan = {.fd = gw_socket_fd(socket),
                                    .framing = framing,
                                    .max_message_bytes = max_message_bytes(self),
                                    .early = early,
                                    .handlers = &handlers,
                                    .context = self,
                                    .receipt = self->receipt};
    self->socket = socket;
    self->websocket = gw_websocket_new(self->door->gateway->loop, &plan);
    if (!self->websocket)
        release_socket(self);
}

static void on_upgraded(void *context, gw_socket *socket, kp_span early)
{
    upgrade taken = *(upgrade *)context;
    free(context);
    channel *self = taken.channel;
    self->upgrades--;
    if (socket)
        take_socket(self, socket, taken.framing, early);
    if (!self->websocket) {
        go_away(self, false);
    } else if (!self->client) {
        wind_up(self, GW_CLOSE_TRY_LATER, "the client ended while it was connecting");
    } else {
        gw_timer_stop(&self->away_timer);
        watch_prompt(self);
        gw_backlog_set_limit(self->backlog, GW_BACKLOG_BYTES + max_message_bytes(self));
        gw_client_set_connected(self->client, true);
    }
}

static channel *find_channel(gw_jupyter *door, const gw_session *session, const gw_caller *caller,
                             const char *name)
{
    channel *each;
    TAILQ_FOREACH (each, &door->channels, link)
        if (each->session == session && each->client && *name && !strcmp(each->name, name) &&
            !strcmp(each->caller.token_id, caller->token_id))
            return each;
    return NULL;
}

static channel *make_channel(gw_jupyter *door, gw_session *session, const gw_caller *caller,
                             const char *name)
{
    channel *self = gw_alloc(sizeof *self);
    self->door = door;
    self->session = gw_session_hold(session);
    self->caller = *caller;
    snprintf(self->name, sizeof self->name, "%s", name);
    self->backlog = gw_backlog_new(GW_BACKLOG_BYTES, door->gateway->metrics);
    self->prompt_wait_ms = GW_PROMPT_AFTER_LOSS_MS;
    gw_timer_init(&self->away_timer, door->gateway->loop, on_away_time, self);
    gw_timer_init(&self->prompt_timer, door->gateway->loop, on_prompt_time, self);
    TAILQ_INSERT_TAIL(&door->channels, self, link);
    return self;
}

static sb_path receipt_path(const gw_client *client)
{
    return sb_path_of(RECEIPTS "/%s", gw_client_facts_of(client)->id);
}

static channel *new_channel(gw_jupyter *door, gw_session *session, const gw_caller *caller,
                            const char *name, bool adapted, gw_error *error)
{
    channel *self = make_channel(door, session, caller, name);
    self->client = gw_client_attach(session, caller, &client_handlers, self, error);
    if (!self->client) {
        free_channel(self);
        return NULL;
    }
    if (*name) {
        gw_client_keep(self->client, name, adapted ? ADAPTED : 0);
        gw_spare_files_place(door->gateway->spare_files, receipt_path(self->client).text);
        self->receipt = gw_receipt_new(receipt_path(self->client).text, 0);
    }
    return self;
}

/* A client of an earlier gateway is away, and has missed all that came after its receipt. */
static void adopt(gw_jupyter *door, gw_session *session, gw_client *client)
{
    const gw_client_facts *facts = gw_client_facts_of(client);
    channel *self = make_channel(door, session, &facts->caller, facts->name);
    uint64_t delivered = self->last_number = gw_receipt_read(receipt_path(client).text);
    self->client = client;
    self->adapter.enabled = facts->traits & ADAPTED;
    self->receipt = gw_receipt_new(receipt_path(client).text, delivered);
    gw_client_adopt(client, &client_handlers, self, delivered);
    gw_backlog_set_limit(self->backlog, GW_BACKLOG_BYTES + max_message_bytes(self));
    self->upgrades++; /* So that it is not freed under this loop. */
    for (kp_message *message; self->client && (message = gw_client_take_missed(client));) {
        if (gw_client_message_number(client) > delivered)
            on_kernel_message(self, message, (kp_span){0});
        else
            gw_prompt_track(&self->prompt, message);
        kp_message_release(&message);
    }
    self->upgrades--;
    if (!self->client) {
        free_channel(self);
        return;
    }
    gw_timer_start(&self->away_timer, GW_AWAY_MS);
    watch_prompt(self);
}

void gw_channels_start(gw_jupyter *door)
{
    json_auto_t *adopted = json_object();
    for (gw_session *each = NULL; (each = gw_session_next(door->gateway, GW_SELF, each));) {
        for (gw_client *client; (client = gw_client_find_unadopted(each));) {
            json_object_set_new(adopted, gw_client_facts_of(client)->id, json_true());
            adopt(door, each, client);
        }
    }
    /* Without the folder, messages are still sent, and a restart may repeat some. */
    (void)mkdir(RECEIPTS, 0700);
    SB_TREE_FD folder = open(RECEIPTS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    SB_TREE_NAMES names = {0};
    (void)sb_tree_list(folder, &names);
    for (size_t i = 0; i < names.count; i++)
        if (!json_object_get(adopted, names.items[i]))
            (void)unlinkat(folder, names.items[i], 0);
}

/* RFC 6455 section 4.2.1. */
static bool check_handshake(gw_request *request, char accept[GW_WEBSOCKET_ACCEPT_SIZE],
                            gw_error *error)
{
    if (strcmp(gw_request_method(request), "GET") != 0 ||
        !gw_request_header_has(request, "Upgrade", "websocket") ||
        !gw_request_header_has(request, "Connection", "upgrade"))
        return gw_fail(error, 400, "invalid_request",
                       "This route is a WebSocket. A proxy in between must pass the headers "
                       "Upgrade and Connection on.");
    if (!gw_request_header_has(request, "Sec-WebSocket-Version", GW_WEBSOCKET_VERSION)) {
        gw_request_add_header(request, "Sec-WebSocket-Version", GW_WEBSOCKET_VERSION);
        return gw_fail(error, 426, "invalid_request",
                       "Use version " GW_WEBSOCKET_VERSION " of the WebSocket protocol.");
    }
    if (!gw_websocket_accept_key(gw_request_header(request, "Sec-WebSocket-Key"), accept))
        return gw_fail(error, 400, "invalid_request",
                       "Sec-WebSocket-Key must be 16 bytes in base64.");
    return gw_request_check_origin(request, error);
}

static channel *channel_for(gw_request *request, gw_session *session, bool adapted, gw_error *error)
{
    const char *name = gw_request_query(request, "session_id");
    name = name ? name : "";
    if (strlen(name) > KP_MAX_NAME_BYTES) {
        gw_fail(error, 400, "invalid_request", "session_id may have at most %d bytes.",
                KP_MAX_NAME_BYTES);
        return NULL;
    }
    gw_jupyter *door = gw_request_state(request);
    channel *known = find_channel(door, session, gw_request_caller(request), name);
    return known ? known
                 : new_channel(door, session, gw_request_caller(request), name, adapted, error);
}

static void open_channels(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    gw_error error;
    char accept[GW_WEBSOCKET_ACCEPT_SIZE];
    bool v1 = gw_request_header_has(request, "Sec-WebSocket-Protocol", KP_V1_SUBPROTOCOL);
    bool adapted = gw_adapter_is_needed(gw_request_header(request, "User-Agent"), v1);
    channel *self = check_handshake(request, accept, &error)
                        ? channel_for(request, session, adapted, &error)
                        : NULL;
    if (!self) {
        gw_answer_error(request, &error);
        return;
    }
    self->adapter.enabled = adapted;
    if (v1)
        gw_request_add_header(request, "Sec-WebSocket-Protocol", KP_V1_SUBPROTOCOL);
    gw_request_add_header(request, "Sec-WebSocket-Accept", accept);
    upgrade *pending = gw_alloc(sizeof *pending);
    *pending = (upgrade){self, v1 ? KP_FRAMING_V1 : KP_FRAMING_LEGACY};
    self->upgrades++;
    gw_answer_upgrade(request, "websocket", on_upgraded, pending);
}

bool gw_channels_any_open(gw_jupyter *door, const gw_session *session)
{
    channel *each;
    TAILQ_FOREACH (each, &door->channels, link)
        if (each->session == session && !is_away(each))
            return true;
    return false;
}

void gw_channels_begin_restart(gw_jupyter *door, const gw_session *session)
{
    channel *each;
    TAILQ_FOREACH (each, &door->channels, link)
        each->restarts += each->session == session;
}

void gw_channels_end_restart(gw_jupyter *door, const gw_session *session)
{
    channel *each;
    TAILQ_FOREACH (each, &door->channels, link)
        each->restarts -= each->session == session && each->restarts;
}

void gw_channels_stop(gw_jupyter *door)
{
    for (channel *first; (first = TAILQ_FIRST(&door->channels)); free_channel(first)) {
        if (!first->websocket)
            continue;
        gw_websocket_flush(first->websocket);
        rewind_backlog(first);
    }
}

const gw_route gw_jupyter_channel_routes[] = {
    {.method = "GET", .pattern = "/api/kernels/{id}/channels", .handle = open_channels},
    {0},
};
