#include "gateway/doors/common/door.h"

gw_session *gw_request_session(gw_request *request)
{
    gw_error error;
    gw_session *session = gw_session_find(gw_request_gateway(request), gw_request_caller(request),
                                          gw_request_param(request, "id"), &error);
    if (!session)
        gw_answer_error(request, &error);
    return session;
}
