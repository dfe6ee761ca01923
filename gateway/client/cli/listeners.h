/* Who listens on this machine's TCP ports. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether something listens on the port, and all that do belong to root or to `user`. */
bool gw_port_belongs_to(unsigned port, uid_t user);
