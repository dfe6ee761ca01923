/* Which ZeroMQ client sent each open request. A WebSocket has no place for that. */
#pragma once

#include <czmq.h>

#include "kernelproto/message.h"

/* A request is remembered while fewer than this many later ones are open. */
#define GW_MAX_ASKERS 16384

/* It starts zeroed. When `recent` is full it becomes `older`, so that requests which never get an
 * answer cannot pile up. */
typedef struct {
    zhashx_t *recent, *older;
} gw_askers;

void gw_askers_release(gw_askers *askers);
void gw_askers_remember(gw_askers *askers, const kp_message *request, kp_span route);
/* The route of a reply or a prompt, borrowed until the next change. Empty if it is unknown. */
kp_span gw_askers_find(const gw_askers *askers, const kp_message *answer);
/* Give it every message from the kernel, once that has been sent on. */
void gw_askers_forget_if_done(gw_askers *askers, const kp_message *answer);
