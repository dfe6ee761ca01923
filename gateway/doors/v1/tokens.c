/* /v1/tokens. A change is answered once it would survive the loss of power. */
#include <stdlib.h>

#include "gateway/access/access.h"
#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/store/records.h"

typedef struct {
    gw_request *request;
    json_t *token;
} creation;

static void created(void *context, const gw_error *error)
{
    creation *self = context;
    gw_request_add_header(self->request, "Cache-Control", "no-store");
    if (error)
        gw_answer_error(self->request, error);
    else
        gw_answer_value(self->request, 201, json_incref(self->token));
    json_decref(self->token);
    free(self);
}

static void create_token(gw_request *request)
{
    kp_span tenant_value, name_value;
    const gw_field fields[] = {{"tenant", KP_JSON_STRING, &tenant_value, true},
                               {"name", KP_JSON_STRING, &name_value, false},
                               {0}};
    if (!gw_request_fields(request, fields))
        return;
    gw_gateway *gateway = gw_request_gateway(request);
    char tenant[GW_NAME_SIZE], name[GW_TOKEN_NAME_SIZE] = "";
    gw_error error;
    json_t *token = NULL;
    if (gw_field_text(tenant_value, "tenant", tenant, sizeof tenant, &error) &&
        gw_field_text(name_value, "name", name, sizeof name, &error))
        token = gw_token_create(gateway->access, gw_request_caller(request), tenant, name, &error);
    if (!token) {
        gw_answer_error(request, &error);
        return;
    }
    creation *self = gw_alloc(sizeof *self);
    *self = (creation){request, token};
    gw_records_sync(gateway->records, created, self);
}

static void list_tokens(gw_request *request)
{
    gw_error error;
    json_auto_t *tokens = gw_token_list(gw_request_gateway(request)->access);
    if (gw_request_query_check(request, (const char *const[]){NULL}, &error))
        gw_answer_value(request, 200, json_pack("{sO}", "tokens", tokens));
    else
        gw_answer_error(request, &error);
}

static void revoke_token(gw_request *request)
{
    gw_gateway *gateway = gw_request_gateway(request);
    gw_error error;
    if (gw_token_revoke(gateway->access, gw_request_caller(request),
                        gw_request_param(request, "token_id"), &error))
        gw_records_sync(gateway->records, gw_answer_done, request);
    else
        gw_answer_error(request, &error);
}

const gw_route gw_v1_token_routes[] = {
    {"POST", "/v1/tokens", create_token, GW_ROUTE_ADMIN, NULL},
    {"GET", "/v1/tokens", list_tokens, GW_ROUTE_ADMIN, NULL},
    {"DELETE", "/v1/tokens/{token_id}", revoke_token, GW_ROUTE_ADMIN, NULL},
    {0},
};
