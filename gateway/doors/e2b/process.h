/* envd's process service. It keeps a table of the commands that it has started. */
#pragma once

#include "gateway/net/http/request.h"
#include "gateway/session/command.h"

struct gw_e2b_processes *gw_e2b_processes_new(void);
void gw_e2b_processes_destroy(struct gw_e2b_processes *table);
bool gw_e2b_has_processes(const gw_request *request, const gw_session *session);
