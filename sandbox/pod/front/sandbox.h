/* The pod's one sandbox. Any thread may call these. Failures are a negative errno. */
#pragma once

#include <pthread.h>

#include "sandbox/pod/sealed.h"
#include "sandbox/pod/service.h"

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t released;
    char id[SB_ID_SIZE]; /* "" for none. */
    pid_t init;
    int stream; /* The init's standard input and output. */
    int client; /* The connection that has the stream, or -1. */
} pod_sandbox;

#define POD_NO_SANDBOX                                                                             \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .stream = -1, .client = -1            \
    }

/* Serves START, ATTACH or STOP to its end. */
void pod_sandbox_serve(pod_sandbox *sandbox, sb_sealed *gateway, const sb_pod_request *request);
