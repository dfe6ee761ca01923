/* A session's file as the body of an answer or of a request, for any door on the listener. */
#pragma once

#include "gateway/net/http/request.h"
#include "gateway/session/files.h"

/* Answers with the file as an attachment, honouring Range, If-Range and If-None-Match. A folder
 * goes to `on_folder`, which must answer; if that is NULL, it is a 409. */
void gw_transfer_send(gw_request *request, gw_session *session, const char *path,
                      void (*on_folder)(gw_request *request, gw_session *session));

/* For a GW_ROUTE_UPLOAD route: stores the body as it is. `stored` must answer; failures are
 * answered here. */
void gw_transfer_receive(gw_request *request, gw_session *session, const char *path,
                         void (*stored)(gw_request *request, const sb_file *file));
