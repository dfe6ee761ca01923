/* envd's process service. The door's state is the table of the commands that it has started. */
#pragma once

#include "gateway/core/command.h"
#include "gateway/http/request.h"

void *gw_e2b_processes_new(gw_gateway *gateway, gw_error *error);
void gw_e2b_processes_destroy(void *processes);
bool gw_e2b_has_processes(const gw_request *request, const gw_session *session);
