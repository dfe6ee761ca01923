#include "gateway/base/loop.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/base/workers.h"

#define EVENTS_PER_TURN 64
/* Timers that keep starting each other must not starve the descriptors. */
#define TIMERS_PER_TURN 256
#define MAX_SLEEP_MS 3600000

struct gw_loop {
    int epoll_fd;
    bool stopping;
    struct epoll_event ready[EVENTS_PER_TURN];
    int ready_count;
    gw_timer **heap; /* A binary heap by due time, from index 1. */
    size_t timer_count, heap_capacity;
    gw_workers *workers;
    gw_watch workers_watch;
};

static void collect_work(void *context, uint32_t events)
{
    (void)events;
    gw_workers_collect(context);
}

gw_loop *gw_loop_new(void)
{
    gw_loop *loop = gw_alloc(sizeof *loop);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop->workers = loop->epoll_fd < 0 ? NULL : gw_workers_new();
    if (!loop->workers || gw_watch_start(&loop->workers_watch, loop, gw_workers_fd(loop->workers),
                                         EPOLLIN, collect_work, loop->workers) < 0) {
        int error = errno;
        gw_loop_destroy(&loop);
        errno = error;
    }
    return loop;
}

void gw_loop_destroy(gw_loop **loop_p)
{
    gw_loop *loop = *loop_p;
    if (!loop)
        return;
    if (loop->workers)
        gw_loop_finish_work(loop);
    gw_workers_destroy(&loop->workers);
    if (loop->epoll_fd >= 0)
        close(loop->epoll_fd);
    free((void *)loop->heap);
    free(loop);
    *loop_p = NULL;
}

int gw_watch_start(gw_watch *watch, gw_loop *loop, int fd, uint32_t events,
                   void (*ready)(void *context, uint32_t events), void *context)
{
    assert(!watch->loop);
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        return -errno;
    *watch = (gw_watch){loop, fd, events, ready, context};
    return 0;
}

void gw_watch_change(gw_watch *watch, uint32_t events)
{
    if (!watch->loop || watch->events == events)
        return;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    /* Changing a registered descriptor allocates nothing, so it cannot fail. */
    (void)epoll_ctl(watch->loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
    watch->events = events;
}

void gw_watch_stop(gw_watch *watch)
{
    gw_loop *loop = watch->loop;
    if (!loop)
        return;
    (void)epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL); /* As above. */
    for (int i = 0; i < loop->ready_count; i++)
        if (loop->ready[i].data.ptr == watch)
            loop->ready[i].data.ptr = NULL;
    watch->loop = NULL;
}

static void place(gw_loop *loop, gw_timer *timer, size_t slot)
{
    loop->heap[slot] = timer;
    timer->slot = slot;
}

static void settle(gw_loop *loop, gw_timer *timer, size_t slot)
{
    gw_timer **heap = loop->heap;
    for (; slot > 1 && heap[slot / 2]->due_us > timer->due_us; slot /= 2)
        place(loop, heap[slot / 2], slot);
    for (size_t child; (child = slot * 2) <= loop->timer_count; slot = child) {
        child += child < loop->timer_count && heap[child + 1]->due_us < heap[child]->due_us;
        if (heap[child]->due_us >= timer->due_us)
            break;
        place(loop, heap[child], slot);
    }
    place(loop, timer, slot);
}

void gw_timer_init(gw_timer *timer, gw_loop *loop, void (*fire)(void *context), void *context)
{
    *timer = (gw_timer){.loop = loop, .fire = fire, .context = context};
}

void gw_timer_start(gw_timer *timer, int64_t delay_ms)
{
    gw_loop *loop = timer->loop;
    timer->due_us = gw_clock_us() + (delay_ms > 0 ? delay_ms * 1000 : 0);
    if (!timer->slot && ++loop->timer_count >= loop->heap_capacity) {
        loop->heap_capacity = loop->heap_capacity * 2 + 64;
        loop->heap = gw_must(reallocarray(loop->heap, loop->heap_capacity, sizeof *loop->heap));
    }
    settle(loop, timer, timer->slot ? timer->slot : loop->timer_count);
}

void gw_timer_stop(gw_timer *timer)
{
    if (!timer->slot)
        return;
    gw_timer *last = timer->loop->heap[timer->loop->timer_count--];
    if (last != timer)
        settle(timer->loop, last, timer->slot);
    timer->slot = 0;
}

bool gw_timer_is_running(const gw_timer *timer)
{
    return timer->slot != 0;
}

/* Returns how long the loop may sleep. */
static int fire_timers(gw_loop *loop)
{
    for (int fired = 0; loop->timer_count > 0; fired++) {
        gw_timer *timer = loop->heap[1];
        int64_t wait_ms = (timer->due_us - gw_clock_us() + 999) / 1000;
        if (wait_ms > 0)
            return (int)(wait_ms < MAX_SLEEP_MS ? wait_ms : MAX_SLEEP_MS);
        if (fired == TIMERS_PER_TURN)
            return 0;
        gw_timer_stop(timer);
        timer->fire(timer->context);
    }
    return MAX_SLEEP_MS;
}

static void turn(gw_loop *loop)
{
    int sleep_ms = fire_timers(loop);
    loop->ready_count =
        epoll_wait(loop->epoll_fd, loop->ready, EVENTS_PER_TURN, loop->stopping ? 0 : sleep_ms);
    for (int i = 0; i < loop->ready_count; i++) {
        const gw_watch *watch = loop->ready[i].data.ptr;
        if (watch)
            watch->ready(watch->context, loop->ready[i].events);
    }
    loop->ready_count = 0;
}

void gw_loop_run(gw_loop *loop)
{
    while (!loop->stopping)
        turn(loop);
    loop->stopping = false;
}

void gw_loop_stop(gw_loop *loop)
{
    loop->stopping = true;
}

void gw_loop_finish_work(gw_loop *loop)
{
    while (gw_workers_busy(loop->workers))
        turn(loop);
}

void gw_work_run_alone(gw_loop *loop, void (*work)(void *context), void (*done)(void *context),
                       void *context)
{
    gw_workers_submit_alone(loop->workers, work, done, context);
}

void gw_work_run(gw_loop *loop, void (*work)(void *context), void (*done)(void *context),
                 void *context)
{
    gw_workers_submit(loop->workers, work, done, context);
}

static void close_descriptor(void *context)
{
    close(*(int *)context);
}

void gw_work_close(gw_loop *loop, int fd)
{
    if (fd < 0)
        return;
    int *copy = gw_alloc(sizeof *copy);
    *copy = fd;
    gw_work_run(loop, close_descriptor, free, copy);
}
