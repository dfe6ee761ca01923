/* Blocking work on one path of a session, under a lease. Private to the files*.c files. */
#pragma once

#include <sys/types.h>

#include "gateway/session/files.h"
#include "gateway/session/lease.h"
#include "sandbox/files.h"

/* Of one session at once, so that it cannot take every worker. */
#define GW_MAX_SESSION_WORKERS 4

typedef struct gw_errand gw_errand;

/* The first member of its owner, zeroed. From gw_errand_begin or gw_errand_run until `done`, the
 * errand is busy, and what `work` uses must be left alone. */
struct gw_errand {
    gw_session *session;
    gw_lease *lease;
    sb_files files;
    struct gw_pod_files *pod; /* Takes the place of that, for a workspace in a cluster. */
    char *path;
    bool busy, failed;
    gw_error error;

    gw_caller caller;
    bool writes;
    const char *event;
    json_t *details;
    int (*work)(gw_errand *errand);
    void (*done)(gw_errand *errand);
    int result;
    gw_errand *next;
};

typedef struct {
    gw_need need;
    const char *event; /* For the audit log, or NULL. */
    /* Runs off the loop, and gives zero or negative errno. Without a lease it is skipped. */
    int (*work)(gw_errand *errand);
    /* Runs on the loop, and never before the call that took it returns. */
    void (*done)(gw_errand *errand);
} gw_errand_kind;

/* Consumes `details`, an object for the audit record or NULL. */
void gw_errand_begin(gw_errand *errand, const gw_errand_kind *kind, gw_session *session,
                     const gw_caller *caller, const char *path, json_t *details);
/* A further step, also after a failure. The first failure is the one that is kept. */
void gw_errand_run(gw_errand *errand, int (*work)(gw_errand *), void (*done)(gw_errand *));
/* NULL unless it has failed. */
const gw_error *gw_errand_error(const gw_errand *errand);
void gw_errand_end(gw_errand *errand);

/* A copy that is cut where it is too long to be a path anyway. */
char *gw_errand_copy_path(const char *path);
/* For `work`: sb_files_perform on the errand's path, wherever the workspace is. */
ssize_t gw_errand_call(gw_errand *errand, sb_files_call call);
/* A `work` that closes what OPEN and CREATE began. */
int gw_errand_close(gw_errand *errand);
