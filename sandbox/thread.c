#include "sandbox/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#define STACK_BYTES ((size_t)1 << 20)

typedef struct {
    void (*run)(void *context);
    void *context;
} task;

static void *enter(void *argument)
{
    task own = *(task *)argument;
    free(argument);
    own.run(own.context);
    return NULL;
}

int sb_thread_start(void (*run)(void *context), void *context)
{
    task *argument = malloc(sizeof *argument);
    if (!argument)
        return -ENOMEM;
    *argument = (task){run, context};
    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int failure = pthread_create(&thread, &settings, enter, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&settings);
    if (failure)
        free(argument);
    return -failure;
}
