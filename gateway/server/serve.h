/* `cellgate serve`: splits off the launcher, gives up root, and runs the loop. */
#pragma once

#include "gateway/config/config.h"

/* Serves until a signal or a failure, and returns the exit code. */
int gw_serve(const gw_config *config);
