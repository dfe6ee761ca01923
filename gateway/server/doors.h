#pragma once

#include "gateway/net/http/door.h"

/* Every door, in the order in which their routes are tried. Ends with NULL. */
extern const gw_door *const gw_doors[];
