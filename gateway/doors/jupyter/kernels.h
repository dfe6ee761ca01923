/* What /api/kernels and /api/sessions share. */
#pragma once

#include "gateway/doors/jupyter/door.h"

/* A new kernel model. */
json_t *gw_kernel_describe(const gw_session *session);

/* Gets a session that is ready, or an error. It must answer the request. */
typedef void gw_kernel_started(gw_request *request, gw_session *session, const gw_error *error);
/* `kernel` is a JSON object, or empty, whose `name`, `env` and `linger` count. A kernelspec that
 * does not exist gives GW_NO_SUCH_KERNELSPEC. If the client goes meanwhile, so does the session. */
void gw_kernel_start(gw_request *request, kp_span kernel, gw_kernel_started *started);
#define GW_NO_SUCH_KERNELSPEC "kernelspec_not_found"

/* Answers 201 with a Location, and consumes the model. `collection` is as "/api/kernels". */
void gw_answer_model_created(gw_request *request, const char *collection, json_t *model);
