#include "gateway/client/bridge/askers.h"

#include "gateway/base/memory.h"

static void free_route(void **route_p)
{
    zframe_destroy((zframe_t **)route_p);
}

void gw_askers_release(gw_askers *askers)
{
    zhashx_destroy(&askers->recent);
    zhashx_destroy(&askers->older);
}

void gw_askers_remember(gw_askers *askers, const kp_message *request, kp_span route)
{
    if (!askers->recent || zhashx_size(askers->recent) >= GW_MAX_ASKERS) {
        zhashx_destroy(&askers->older);
        askers->older = askers->recent;
        askers->recent = gw_must(zhashx_new());
        zhashx_set_destructor(askers->recent, free_route);
    }
    zhashx_update(askers->recent, request->self.id, gw_must(zframe_new(route.data, route.size)));
}

kp_span gw_askers_find(const gw_askers *askers, const kp_message *answer)
{
    zframe_t *route = askers->recent ? zhashx_lookup(askers->recent, answer->parent.id) : NULL;
    if (!route && askers->older)
        route = zhashx_lookup(askers->older, answer->parent.id);
    return route ? (kp_span){(const char *)zframe_data(route), zframe_size(route)} : (kp_span){0};
}

void gw_askers_forget_if_done(gw_askers *askers, const kp_message *answer)
{
    /* A comm's messages get no reply. Any other request's reply may come after its `idle`. */
    bool done = answer->channel == KP_SHELL || answer->channel == KP_CONTROL ||
                (!strstr(answer->parent.type, "_request") && kp_message_is_status(answer, "idle"));
    if (done && askers->recent)
        zhashx_delete(askers->recent, answer->parent.id);
    if (done && askers->older)
        zhashx_delete(askers->older, answer->parent.id);
}
