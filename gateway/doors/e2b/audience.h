/* The streaming calls that follow one command. Each gets every event from when it joined. */
#pragma once

#include "gateway/base/loop.h"
#include "gateway/net/http/request.h"
#include "gateway/session/command.h"

#define GW_MAX_AUDIENCE 16

/* It lives inside its owner, and starts zeroed. */
typedef struct gw_audience {
    gw_command *command; /* It is held while a listener lags. */
    struct gw_listener {
        struct gw_audience *audience;
        gw_request *request; /* NULL for a free place. */
    } listeners[GW_MAX_AUDIENCE];
    gw_timer keepalive;
} gw_audience;

/* Starts the answer, and sends it `event` unless that is empty. False if there is no room. */
bool gw_audience_join(gw_audience *audience, gw_request *request, kp_span event);
/* `event` is a ProcessEvent. */
void gw_audience_send(gw_audience *audience, kp_span event);
/* Answers every listener, with the error if there is one. */
void gw_audience_dismiss(gw_audience *audience, const gw_error *error);
