/* What files and commands keep in each session. */
#pragma once

#include "gateway/session/session.h"

/* Starts zeroed, and is zero again when nothing holds the session. */
typedef struct {
    unsigned commands;
    unsigned workers;               /* That its errands occupy. */
    struct gw_errand *first, *last; /* Those that wait for one. */
} gw_side_work;

gw_side_work *gw_session_side_work(gw_session *session);
gw_gateway *gw_session_gateway(const gw_session *session);
