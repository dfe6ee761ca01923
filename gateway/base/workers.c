#include "gateway/base/workers.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "sandbox/thread.h"

typedef struct job {
    STAILQ_ENTRY(job) link;
    void (*work)(void *context);
    void (*done)(void *context);
    void *context;
    gw_workers *owner;
} job;

STAILQ_HEAD(jobs, job);

struct gw_workers {
    pthread_t threads[GW_MAX_WORKERS];
    size_t thread_count;
    size_t uncollected;
    int finished_fd;
    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t wake;
    struct jobs waiting, finished;
    bool closing;
};

static void finish(gw_workers *workers, job *item)
{
    STAILQ_INSERT_TAIL(&workers->finished, item, link);
    (void)eventfd_write(workers->finished_fd, 1); /* The counter cannot fill. */
}

static void *serve(void *context)
{
    gw_workers *workers = context;
    pthread_mutex_lock(&workers->lock);
    while (!workers->closing) {
        job *item = STAILQ_FIRST(&workers->waiting);
        if (!item) {
            pthread_cond_wait(&workers->wake, &workers->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&workers->waiting, link);
        pthread_mutex_unlock(&workers->lock);
        item->work(item->context);
        pthread_mutex_lock(&workers->lock);
        finish(workers, item);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static void add_thread(gw_workers *workers)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&workers->threads[workers->thread_count], NULL, serve, workers) == 0)
        workers->thread_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

gw_workers *gw_workers_new(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return NULL;
    gw_workers *workers = gw_alloc(sizeof *workers);
    workers->finished_fd = fd;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake, NULL);
    STAILQ_INIT(&workers->waiting);
    STAILQ_INIT(&workers->finished);
    return workers;
}

void gw_workers_destroy(gw_workers **workers_p)
{
    gw_workers *workers = *workers_p;
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->closing = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i], NULL);
    close(workers->finished_fd);
    free(workers);
    *workers_p = NULL;
}

int gw_workers_fd(const gw_workers *workers)
{
    return workers->finished_fd;
}

void gw_workers_submit(gw_workers *workers, void (*work)(void *context),
                       void (*done)(void *context), void *context)
{
    job *item = gw_alloc(sizeof *item);
    *item = (job){.work = work, .done = done, .context = context};
    if (++workers->uncollected > workers->thread_count && workers->thread_count < GW_MAX_WORKERS)
        add_thread(workers);
    /* When the system refuses even one thread, a stalled loop is better than work never done. */
    if (workers->thread_count == 0) {
        work(context);
        finish(workers, item);
        return;
    }
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->waiting, item, link);
    pthread_cond_signal(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
}

static void serve_alone(void *context)
{
    job *item = context;
    gw_workers *workers = item->owner;
    item->work(item->context);
    pthread_mutex_lock(&workers->lock);
    finish(workers, item);
    pthread_mutex_unlock(&workers->lock);
}

void gw_workers_submit_alone(gw_workers *workers, void (*work)(void *context),
                             void (*done)(void *context), void *context)
{
    job *item = gw_alloc(sizeof *item);
    *item = (job){.work = work, .done = done, .context = context, .owner = workers};
    if (sb_thread_start(serve_alone, item) == 0) {
        workers->uncollected++;
        return;
    }
    free(item);
    gw_workers_submit(workers, work, done, context);
}

void gw_workers_collect(gw_workers *workers)
{
    eventfd_t count;
    (void)eventfd_read(workers->finished_fd, &count); /* Fails only when nothing has finished. */
    struct jobs finished = STAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&workers->lock);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);
    for (job *item = STAILQ_FIRST(&finished), *next; item; item = next) {
        next = STAILQ_NEXT(item, link);
        workers->uncollected--;
        if (item->done)
            item->done(item->context);
        free(item);
    }
}

bool gw_workers_busy(const gw_workers *workers)
{
    return workers->uncollected > 0;
}
