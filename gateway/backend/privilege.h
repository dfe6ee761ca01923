/* All that the gateway does with the privilege that it was started with. */
#pragma once

#include "gateway/config/config.h"
#include "sandbox/launcher/launcher.h"

typedef struct {
    sb_policy policy;
    pid_t keeper;
    int launcher, listener; /* -1 once they are taken. */
    bool
        remote; /* The runtime is Kubernetes: there is no keeper, and the cluster gives the rest. */
} gw_split;

/* Probes the machine, locks the state folder, starts the launcher and binds the listener. Then root
 * becomes the configured user for good, in the gateway's part of the state folder. */
bool gw_split_off_launcher(const gw_config *config, gw_split *split, gw_error *error);
/* Waits for the launcher to end. Call it also after a failure. */
void gw_split_end(gw_split *split);
