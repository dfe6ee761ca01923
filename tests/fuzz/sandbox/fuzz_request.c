/* Nothing that the launcher accepts can lead out of a folder or past its own bytes. */
#include <assert.h>
#include <string.h>

#include "sandbox/launcher/request.h"

static void check_id(const char id[SB_ID_SIZE])
{
    size_t size = strnlen(id, SB_ID_SIZE);
    assert((size == 0 || size == SB_ID_SIZE - 1) && strspn(id, "0123456789abcdef-") == size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sb_request request;
    if (!sb_request_parse(data, size, &request))
        return 0;
    assert(size == sizeof request && request.operation > 0 && request.operation < SB_OPERATIONS);
    check_id(request.sandbox);
    check_id(request.volume);
    check_id(request.snapshot);
    assert(strnlen(request.template_name, SB_NAME_SIZE) < SB_NAME_SIZE);
    if (request.operation != SB_LAUNCH)
        return 0;
    assert(*request.sandbox && *request.volume && !strchr(request.template_name, '/'));
    assert(request.limits.memory_mb > 0 && request.limits.memory_mb < INT64_MAX >> 20 &&
           request.limits.cpus > 0);
    assert(request.limits.disk_mb > 0 && request.limits.disk_mb < INT64_MAX >> 20);
    return 0;
}
