#include "sandbox/launcher/request.h"

#include <string.h>

#include "sandbox/image/layout.h"

enum { SANDBOX = 1, VOLUME = 2, SNAPSHOT = 4, TEMPLATE = 8, LIMITS = 16 };

static const unsigned needs[SB_OPERATIONS] = {
    [SB_DESCRIBE] = TEMPLATE,           [SB_LAUNCH] = SANDBOX | VOLUME | TEMPLATE | LIMITS,
    [SB_ATTACH] = SANDBOX | LIMITS,     [SB_CHECKPOINT] = SANDBOX | SNAPSHOT | LIMITS,
    [SB_OPEN_VOLUME] = VOLUME | LIMITS,
};

bool sb_id_is_valid(const char *id)
{
    static const char shape[] = "00000000-0000-0000-0000-000000000000";
    for (size_t i = 0; i < sizeof shape; i++) {
        bool digit = id[i] && strchr("0123456789abcdef", id[i]);
        if (shape[i] == '0' ? !digit : id[i] != shape[i])
            return false;
    }
    return true;
}

static bool id_fits(const char *id, bool needed)
{
    return *id ? sb_id_is_valid(id) : !needed;
}

bool sb_request_parse(const void *bytes, size_t size, sb_request *out)
{
    sb_request request;
    if (size != sizeof request)
        return false;
    memcpy(&request, bytes, size);
    if (request.operation == 0 || request.operation >= SB_OPERATIONS ||
        request.flags > SB_ALL_FLAGS || request.template_name[SB_NAME_SIZE - 1])
        return false;
    unsigned needed = needs[request.operation];
    if (!id_fits(request.sandbox, needed & SANDBOX) || !id_fits(request.volume, needed & VOLUME) ||
        !id_fits(request.snapshot, needed & SNAPSHOT) ||
        ((needed & TEMPLATE) && !sb_image_name_is_valid(request.template_name)) ||
        ((needed & LIMITS) && !sb_limits_are_valid(&request.limits)))
        return false;
    *out = request;
    return true;
}
