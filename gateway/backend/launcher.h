/* The gateway's side of the launcher. Calls wait in order for their turn, so that a burst of
 * launches does not make each of them slow. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/base/loop.h"
#include "sandbox/host.h"
#include "sandbox/launcher/answer.h"

typedef struct gw_launcher gw_launcher;

/* `answer` is NULL after a failure. It is released when this returns, but for the descriptors that
 * were set to -1. The codes of errors are in launcher.c. */
typedef void gw_answer_done(void *context, sb_answer *answer, const gw_error *error);

/* Takes the socket. A runtime that runs elsewhere is given more calls at once. */
gw_launcher *gw_launcher_new(gw_loop *loop, int socket, const sb_runtime *runtime);
/* No call may be open. */
void gw_launcher_destroy(gw_launcher **launcher_p);
bool gw_launcher_is_idle(const gw_launcher *launcher);
/* From now on, calls get SB_CRAMPED, or no longer do. */
void gw_launcher_set_cramped(gw_launcher *launcher, bool cramped);

/* `done` is called exactly once, and not before this returns. */
void gw_launcher_call(gw_launcher *launcher, const sb_request *request, gw_answer_done *done,
                      void *context);
/* Drops a launch that still waits for its turn. Its `done` is then not called. */
bool gw_launcher_withdraw(gw_launcher *launcher, const sb_request *request);
/* Each id may be NULL, and so may `done`. A removal that keeps failing is logged and reported, and
 * then tried again now and then for as long as the gateway runs. */
void gw_launcher_remove(gw_launcher *launcher, const char *sandbox, const char *volume,
                        const char *snapshot, gw_done *done, void *context);

/* Copies an id, or "" for NULL. */
void gw_id_copy(char out[SB_ID_SIZE], const char *id);
