#include "gateway/doors/jupyter/linger.h"

#include <stdlib.h>

#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/doors/jupyter/channels.h"

/* {"version": 1, "seconds": N} */
#define NOTE "jupyter.linger"
#define NOTE_VERSION 1

typedef struct gw_countdown {
    LIST_ENTRY(gw_countdown) link;
    gw_jupyter *door;
    gw_session *session;
    gw_timer timer;
} countdown;

static void free_countdown(countdown *self)
{
    LIST_REMOVE(self, link);
    gw_timer_stop(&self->timer);
    gw_session_release(&self->session);
    free(self);
}

static void on_time(void *context)
{
    countdown *self = context;
    if (!self->door->stopping && !gw_session_facts_of(self->session)->deleted &&
        !gw_channels_any_open(self->door, self->session))
        gw_session_delete(self->session, GW_SELF, NULL, NULL);
    free_countdown(self);
}

static countdown *countdown_of(gw_jupyter *door, gw_session *session)
{
    countdown *self;
    LIST_FOREACH (self, &door->countdowns, link)
        if (self->session == session)
            return self;
    self = gw_alloc(sizeof *self);
    self->door = door;
    self->session = gw_session_hold(session);
    gw_timer_init(&self->timer, door->gateway->loop, on_time, self);
    LIST_INSERT_HEAD(&door->countdowns, self, link);
    return self;
}

static void count_down(gw_jupyter *door, gw_session *session, json_int_t least_s)
{
    json_int_t version = 0, seconds = 0;
    json_t *note = gw_session_note(session, NOTE);
    if (!note || json_unpack(note, "{s:I, s:I}", "version", &version, "seconds", &seconds) < 0 ||
        version != NOTE_VERSION || seconds > GW_MAX_LINGER_S)
        return;
    gw_timer_start(&countdown_of(door, session)->timer,
                   1000 * (seconds > least_s ? seconds : least_s));
}

bool gw_linger_set(gw_jupyter *door, gw_session *session, int64_t linger_s, gw_error *error)
{
    json_t *note =
        json_pack("{s:i, s:I}", "version", NOTE_VERSION, "seconds", (json_int_t)linger_s);
    if (!gw_session_set_note(session, NOTE, gw_must(note), error))
        return false;
    gw_linger_await_client(door, session);
    return true;
}

void gw_linger_await_client(gw_jupyter *door, gw_session *session)
{
    count_down(door, session, GW_AWAIT_CLIENT_S);
}

void gw_linger_client_left(gw_jupyter *door, gw_session *session)
{
    count_down(door, session, 0);
}

void gw_linger_stop(gw_jupyter *door)
{
    while (!LIST_EMPTY(&door->countdowns))
        free_countdown(LIST_FIRST(&door->countdowns));
}
