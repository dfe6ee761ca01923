/* The gateway's own API. Each area has a table of routes here, and its part of /openapi.json in
 * openapi/. An area that needs state of its own is a door of its own, in the default shape. */
#include "gateway/doors/common/door.h"

extern const gw_route gw_v1_about_routes[];
extern const gw_route gw_v1_cell_routes[];
extern const gw_route gw_v1_command_routes[];
extern const gw_route gw_v1_file_routes[];
extern const gw_route gw_v1_session_routes[];
extern const gw_route gw_v1_snapshot_routes[];
extern const gw_route gw_v1_token_routes[];
extern const gw_route gw_v1_usage_routes[];

// clang-format off
static const gw_route *const tables[] = {
    gw_v1_cell_routes,
    gw_v1_command_routes,
    gw_v1_file_routes,
    gw_v1_session_routes,
    gw_v1_snapshot_routes,
    gw_v1_token_routes,
    gw_v1_usage_routes,
    gw_v1_about_routes,
    NULL,
};
// clang-format on

const gw_door gw_v1_door = {.name = "http", .tables = tables};
