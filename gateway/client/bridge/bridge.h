/* A process that Jupyter takes for a kernel. It binds the ports of a connection file, and carries
 * their messages over one WebSocket to a session of a gateway. */
#pragma once

#include "gateway/client/bridge/kernel.h"

/* Call it before any thread starts. Signals then wait for gw_bridge_run. */
void gw_bridge_block_signals(void);
/* Serves until a shutdown request, SIGTERM, SIGHUP or the end of the process that JPY_PARENT_PID
 * names. SIGINT interrupts the kernel. False if it could not start, or lost its session. */
bool gw_bridge_run(const gw_remote *remote, const gw_remote_kernel_plan *plan, gw_error *error);
