/* The gateway's own API. Each area has a table of routes here, and its part of /openapi.json in
 * openapi/. An area that needs state of its own is a door of its own, in the default shape. */
#include "gateway/http/door.h"

// clang-format off
static const gw_route *const tables[] = {
    NULL,
};
// clang-format on

const gw_door gw_v1_door = {.name = "http", .tables = tables};
