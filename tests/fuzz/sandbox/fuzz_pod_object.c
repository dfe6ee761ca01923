/* Any JSON can be read as a Pod, or taken as a template for one. */
#include <assert.h>
#include <string.h>

#include "sandbox/kubernetes/spec.h"
#include "sandbox/kubernetes/status.h"
#include "sandbox/smallfile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *object = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    sb_pod_status status = sb_pod_status_of(object);
    assert(status.phase == SB_POD_RUNNING ? *status.address : *status.trouble);
    static const sb_lock lock;
    sb_pod_plan plan = {.name = "pod", .limits = SB_DEFAULT_LIMITS, .lock = &lock};
    json_auto_t *pod = sb_pod_make(object, &plan, &(sb_error){0});
    assert(!pod ||
           !strcmp(sb_json_text(json_object_get(pod, "spec"), "runtimeClassName"), "gvisor"));
    return 0;
}
