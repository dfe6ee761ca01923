#include "gateway/net/frontend/backlog.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"

/* About what the allocator, an entry and a message's names take beside its parts. */
#define OVERHEAD_BYTES 512
/* Less than this is not worth a system call to ask what was acknowledged. */
#define LEAST_PRUNED_BYTES ((size_t)64 << 10)
#define MAX_NOTICES_SEARCHED 16

#define NOTICE                                                                                     \
    "{\"name\":\"stderr\",\"text\":"                                                               \
    "\"\\n[cellgate: output was dropped here, because this client fell too far behind]\\n\"}"

typedef struct entry {
    TAILQ_ENTRY(entry) link;
    kp_message *message;
    uint64_t number;
    uint64_t end; /* In the socket's stream, once sent. */
    bool is_notice;
    size_t route_size;
    char route[];
} entry;

TAILQ_HEAD(entries, entry);

struct gw_backlog {
    struct entries waiting, sent;
    size_t waiting_bytes, sent_bytes, limit_bytes;
    entry *searched; /* Up to here, nothing that waits can be dropped. NULL: unknown. */
    gw_metrics *metrics;
};

static size_t cost_of(const entry *item)
{
    return item->message->size + item->route_size + OVERHEAD_BYTES;
}

static kp_span route_of(const entry *item)
{
    return (kp_span){item->route, item->route_size};
}

static void free_entry(entry *item)
{
    kp_message_release(&item->message);
    free(item);
}

static entry *take_waiting(gw_backlog *backlog, entry *item)
{
    if (backlog->searched == item)
        backlog->searched = NULL;
    TAILQ_REMOVE(&backlog->waiting, item, link);
    backlog->waiting_bytes -= cost_of(item);
    return item;
}

static entry *take_sent(gw_backlog *backlog, entry *item)
{
    TAILQ_REMOVE(&backlog->sent, item, link);
    backlog->sent_bytes -= cost_of(item);
    return item;
}

static void forget_sent(gw_backlog *backlog, uint64_t up_to)
{
    for (entry *item; (item = TAILQ_FIRST(&backlog->sent)) && item->end <= up_to;)
        free_entry(take_sent(backlog, item));
}

static bool is_output(const entry *item)
{
    static const char *const types[] = {"stream",       "display_data",   "update_display_data",
                                        "clear_output", "execute_result", "comm_msg"};
    if (item->is_notice || item->message->channel != KP_IOPUB)
        return false;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (kp_message_is(item->message, types[i]))
            return true;
    return false;
}

/* Threads of several cells may take turns, so more than the nearest notice is looked at. */
static bool has_notice(entry *item, bool after)
{
    entry *near = item;
    for (int i = 0; i < MAX_NOTICES_SEARCHED; i++) {
        near = after ? TAILQ_NEXT(near, link) : TAILQ_PREV(near, entries, link);
        if (!near || !near->is_notice)
            return false;
        if (!strcmp(near->message->parent.id, item->message->parent.id))
            return true;
    }
    return false;
}

static void drop(gw_backlog *backlog, entry *item)
{
    if (backlog->metrics)
        gw_metrics_count(backlog->metrics, GW_COUNT_DROPPED_MESSAGES, "slow_client");
    const kp_draft draft = {.channel = KP_IOPUB,
                            .type = "stream",
                            .session = item->message->self.session,
                            .unix_us = gw_unix_us(),
                            .parent = item->message->parts.parent,
                            .content = KP_SPAN(NOTICE)};
    kp_message *notice = NULL;
    if (has_notice(item, false) || has_notice(item, true) || kp_message_compose(&draft, &notice)) {
        free_entry(take_waiting(backlog, item));
        return;
    }
    backlog->waiting_bytes = backlog->waiting_bytes - item->message->size + notice->size;
    kp_message_release(&item->message);
    item->message = notice;
    item->is_notice = true;
}

static void shed(gw_backlog *backlog)
{
    while (backlog->waiting_bytes > backlog->limit_bytes) {
        entry *item = backlog->searched ? TAILQ_NEXT(backlog->searched, link)
                                        : TAILQ_FIRST(&backlog->waiting);
        if (!item)
            return;
        if (is_output(item))
            drop(backlog, item);
        else
            backlog->searched = item;
    }
}

gw_backlog *gw_backlog_new(size_t limit_bytes, gw_metrics *metrics)
{
    gw_backlog *backlog = gw_alloc(sizeof *backlog);
    TAILQ_INIT(&backlog->waiting);
    TAILQ_INIT(&backlog->sent);
    backlog->limit_bytes = limit_bytes;
    backlog->metrics = metrics;
    return backlog;
}

void gw_backlog_destroy(gw_backlog **backlog_p)
{
    if (*backlog_p)
        gw_backlog_clear(*backlog_p);
    free(*backlog_p);
    *backlog_p = NULL;
}

void gw_backlog_set_limit(gw_backlog *backlog, size_t limit_bytes)
{
    backlog->limit_bytes = limit_bytes;
    shed(backlog);
}

void gw_backlog_clear(gw_backlog *backlog)
{
    forget_sent(backlog, UINT64_MAX);
    while (!TAILQ_EMPTY(&backlog->waiting))
        gw_backlog_pop(backlog);
}

bool gw_backlog_push(gw_backlog *backlog, kp_message *message, kp_span route, uint64_t number)
{
    if (backlog->waiting_bytes > 2 * backlog->limit_bytes)
        return false;
    entry *item = gw_alloc(sizeof *item + route.size);
    item->message = kp_message_hold(message);
    item->number = number;
    item->route_size = route.size;
    if (route.size)
        memcpy(item->route, route.data, route.size);
    TAILQ_INSERT_TAIL(&backlog->waiting, item, link);
    backlog->waiting_bytes += cost_of(item);
    shed(backlog);
    return true;
}

kp_message *gw_backlog_peek(const gw_backlog *backlog, kp_span *route)
{
    const entry *item = TAILQ_FIRST(&backlog->waiting);
    if (!item)
        return NULL;
    *route = route_of(item);
    return item->message;
}

uint64_t gw_backlog_first_number(const gw_backlog *backlog)
{
    return TAILQ_EMPTY(&backlog->waiting) ? 0 : TAILQ_FIRST(&backlog->waiting)->number;
}

void gw_backlog_list(const gw_backlog *backlog, gw_backlog_visit *visit, void *visitor)
{
    const entry *item;
    TAILQ_FOREACH (item, &backlog->sent, link)
        visit(visitor, item->message, item->number);
    TAILQ_FOREACH (item, &backlog->waiting, link)
        visit(visitor, item->message, item->number);
}

void gw_backlog_pop(gw_backlog *backlog)
{
    free_entry(take_waiting(backlog, TAILQ_FIRST(&backlog->waiting)));
}

bool gw_backlog_has_other_route(const gw_backlog *backlog)
{
    const entry *first = TAILQ_FIRST(&backlog->waiting);
    const entry *last = TAILQ_LAST(&backlog->waiting, entries);
    return first && (first->route_size != last->route_size ||
                     memcmp(first->route, last->route, first->route_size) != 0);
}

void gw_backlog_fill(gw_backlog *backlog, gw_websocket *websocket)
{
    if (backlog->sent_bytes >= LEAST_PRUNED_BYTES)
        forget_sent(backlog, gw_websocket_acknowledged(websocket));
    while (!TAILQ_EMPTY(&backlog->waiting) && gw_websocket_has_room(websocket)) {
        entry *item = take_waiting(backlog, TAILQ_FIRST(&backlog->waiting));
        /* The pieces of one message share its number, and it is delivered with the last. */
        bool has_more = item->number && gw_backlog_first_number(backlog) == item->number;
        item->end = gw_websocket_put(websocket, item->message, item->number - has_more);
        TAILQ_INSERT_TAIL(&backlog->sent, item, link);
        backlog->sent_bytes += cost_of(item);
    }
}

void gw_backlog_rewind(gw_backlog *backlog, uint64_t delivered)
{
    forget_sent(backlog, delivered);
    while (!TAILQ_EMPTY(&backlog->sent)) {
        entry *item = take_sent(backlog, TAILQ_LAST(&backlog->sent, entries));
        TAILQ_INSERT_HEAD(&backlog->waiting, item, link);
        backlog->waiting_bytes += cost_of(item);
    }
    backlog->searched = NULL;
    shed(backlog);
}
