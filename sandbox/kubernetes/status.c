#include "sandbox/kubernetes/status.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "sandbox/kubernetes/spec.h"
#include "sandbox/smallfile.h"

static const json_t *at(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static const json_t *condition(const json_t *status, const char *type, const char *value)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(status, "conditions"), i, each)
        if (!strcmp(sb_json_text(each, "type"), type) &&
            !strcmp(sb_json_text(each, "status"), value))
            return each;
    return NULL;
}

/* `cause` has a reason and perhaps a message, or is NULL. */
static void tell(char out[SB_POD_TEXT_SIZE], const char *what, const json_t *cause)
{
    const char *reason = sb_json_text(cause, "reason"), *message = sb_json_text(cause, "message");
    snprintf(out, SB_POD_TEXT_SIZE, "%s%s%s%s%s", what, *reason ? ": " : "", reason,
             *message ? ": " : "", message);
}

static void read_end(const json_t *pod, const json_t *container, sb_pod_status *out)
{
    const json_t *end = at(container, "state", "terminated");
    end = end ? end : at(container, "lastState", "terminated");
    if (!end)
        return;
    const json_t *spec = json_array_get(at(pod, "spec", "containers"), 0);
    char what[SB_POD_TEXT_SIZE / 2];
    json_int_t code = json_integer_value(json_object_get(end, "exitCode"));
    bool starved = !strcmp(sb_json_text(end, "reason"), "OOMKilled");
    /* The host kills gVisor as a whole, which its shim may report with nothing but these codes. */
    if (starved || code == 128 || code == 128 + SIGKILL)
        snprintf(what, sizeof what, "%sout of memory: limit %s",
                 starved ? "" : "the pod was killed, most likely ",
                 sb_json_text(at(spec, "resources", "limits"), "memory"));
    else
        snprintf(what, sizeof what, "the pod's container ended with code %lld", code);
    tell(out->last_end, what, end);
}

static bool is_stuck(const json_t *waiting)
{
    static const char *const reasons[] = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull",
                                          "InvalidImageName", "CreateContainerConfigError"};
    for (size_t i = 0; i < sizeof reasons / sizeof *reasons; i++)
        if (!strcmp(sb_json_text(waiting, "reason"), reasons[i]))
            return true;
    return false;
}

static sb_pod_phase judge(const json_t *status, const json_t *container, sb_pod_status *out)
{
    const json_t *disruption = condition(status, "DisruptionTarget", "True");
    const char *phase = sb_json_text(status, "phase");
    if (out->deleted || !strcmp(phase, "Failed") || !strcmp(phase, "Succeeded")) {
        const json_t *cause = json_object_get(status, "reason") ? status : disruption;
        bool evicted = disruption || !strcmp(sb_json_text(cause, "reason"), "Evicted");
        tell(out->trouble,
             evicted        ? "the pod was evicted"
             : out->deleted ? "the pod was deleted"
                            : "the pod failed",
             cause);
        return SB_POD_ENDING;
    }
    if (at(container, "state", "running") && *out->address)
        return SB_POD_RUNNING;
    const json_t *unscheduled = condition(status, "PodScheduled", "False");
    const json_t *installer = json_array_get(json_object_get(status, "initContainerStatuses"), 0);
    const json_t *waiting = at(installer, "state", "waiting");
    waiting = waiting ? waiting : at(container, "state", "waiting");
    tell(out->trouble, unscheduled ? "the pod cannot be scheduled" : "the pod has not started",
         unscheduled ? unscheduled : waiting);
    return is_stuck(waiting) ? SB_POD_STUCK : SB_POD_WAITING;
}

sb_pod_status sb_pod_status_of(const json_t *pod)
{
    const json_t *metadata = json_object_get(pod, "metadata");
    const json_t *status = json_object_get(pod, "status");
    const json_t *container = json_array_get(json_object_get(status, "containerStatuses"), 0);
    sb_pod_status out = {
        .spare =
            !strcmp(sb_json_text(json_object_get(metadata, "labels"), SB_POD_STATE_LABEL), "spare"),
        .deleted = *sb_json_text(metadata, "deletionTimestamp"),
        .restarts = json_integer_value(json_object_get(container, "restartCount")),
    };
    snprintf(out.uid, sizeof out.uid, "%s", sb_json_text(metadata, "uid"));
    snprintf(out.version, sizeof out.version, "%s", sb_json_text(metadata, "resourceVersion"));
    snprintf(out.address, sizeof out.address, "%s", sb_json_text(status, "podIP"));
    read_end(pod, container, &out);
    out.phase = judge(status, container, &out);
    return out;
}
