#include "gateway/server/doors.h"

extern const gw_door gw_audit_door;
extern const gw_door gw_jupyter_door;
extern const gw_door gw_mcp_door;
extern const gw_door gw_notebook_door;
extern const gw_door gw_e2b_door;
extern const gw_door gw_v1_door;
extern const gw_door gw_zeromq_door;

/* /v1 is last, so that another door can claim a path that the two share. */
// clang-format off
const gw_door *const gw_doors[] = {
    &gw_audit_door,
    &gw_notebook_door,
    &gw_jupyter_door,
    &gw_zeromq_door,
    &gw_mcp_door,
    &gw_e2b_door,
    &gw_v1_door,
    NULL,
};
// clang-format on
