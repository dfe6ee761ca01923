/* The part of `cellgate doctor` that runs code, on a gateway and a state folder of its own. */
#pragma once

#include "gateway/config/config.h"
#include "sandbox/host.h"

typedef void gw_selftest_report(void *context, const char *step, bool passed, const char *message);

/* Starts a sandbox with the default template's image and limits, runs a cell, and pauses, saves and
 * restores the sandbox as far as the host can. Reports each step, and stops at one that fails. */
void gw_selftest_run(const gw_config *config, const sb_host *host, gw_selftest_report *report,
                     void *context);
