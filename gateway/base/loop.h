/* The event loop. Everything in the gateway runs on its thread, except the `work` of gw_work_run.
 * Watches and timers live inside their owner, start zeroed, and can be stopped at any moment, also
 * twice and from their own handler. Stop them before their memory goes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>

typedef struct gw_loop gw_loop;

/* NULL, with errno set, on failure. */
gw_loop *gw_loop_new(void);
/* Waits for the work under way, and calls its `done`. */
void gw_loop_destroy(gw_loop **loop_p);
/* Runs until gw_loop_stop. It can be run again. */
void gw_loop_run(gw_loop *loop);
void gw_loop_stop(gw_loop *loop);
/* Runs until no work of gw_work_run is left. */
void gw_loop_finish_work(gw_loop *loop);

typedef struct {
    gw_loop *loop; /* NULL while stopped. */
    int fd;
    uint32_t events;
    void (*ready)(void *context, uint32_t events);
    void *context;
} gw_watch;

/* `events` are epoll's, level-triggered. Zero or negative errno. The descriptor stays the caller's:
 * stop the watch before closing it. */
int gw_watch_start(gw_watch *watch, gw_loop *loop, int fd, uint32_t events,
                   void (*ready)(void *context, uint32_t events), void *context);
/* Costs nothing if the events are the same. */
void gw_watch_change(gw_watch *watch, uint32_t events);
void gw_watch_stop(gw_watch *watch);

typedef struct {
    gw_loop *loop;
    void (*fire)(void *context);
    void *context;
    int64_t due_us;
    size_t slot; /* Zero while stopped. */
} gw_timer;

void gw_timer_init(gw_timer *timer, gw_loop *loop, void (*fire)(void *context), void *context);
/* Fires once. Starting again moves it. With no delay, it fires after the current handler and before
 * the loop sleeps, which is the way to gather writes and to leave a callback's stack. */
void gw_timer_start(gw_timer *timer, int64_t delay_ms);
void gw_timer_stop(gw_timer *timer);
bool gw_timer_is_running(const gw_timer *timer);

/* Runs `work` on another thread and then `done`, which may be NULL, on the loop. Up to
 * GW_MAX_WORKERS run at once, and the rest wait in order: callers bound what they queue. */
#define GW_MAX_WORKERS 32
void gw_work_run(gw_loop *loop, void (*work)(void *context), void (*done)(void *context),
                 void *context);
/* The same on a thread of its own, for work that waits for a peer and must delay no other. */
void gw_work_run_alone(gw_loop *loop, void (*work)(void *context), void (*done)(void *context),
                       void *context);
/* Closes a descriptor on another thread. The last one of a volume unmounts it, which can be slow.
 */
void gw_work_close(gw_loop *loop, int fd);
