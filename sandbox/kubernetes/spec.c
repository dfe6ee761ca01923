#include "sandbox/kubernetes/spec.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#include "sandbox/pod/service.h"
#include "sandbox/smallfile.h"
#include "sandbox/stream.h"
#include "sandbox/workspace.h"

#define MB 1048576.0

/* Takes `changes`. */
static bool merge(json_t *object, json_t *changes)
{
    return json_object_update_new(object, changes) == 0;
}

static bool extend(json_t *object, const char *name, json_t *items)
{
    json_auto_t *all = items;
    return json_array_extend(json_object_get(object, name), all) == 0 ||
           json_object_set(object, name, all) == 0;
}

/* In bytes or processors. */
static double read_quantity(const char *text)
{
    static const struct {
        const char *suffix;
        double factor;
    } units[] = {{"m", 1e-3},  {"k", 1e3}, {"M", 1e6},        {"G", 1e9},     {"T", 1e12},
                 {"Ki", 1024}, {"Mi", MB}, {"Gi", 1024 * MB}, {"Ti", MB * MB}};
    char *suffix;
    double number = strtod(text, &suffix);
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (!strcmp(suffix, units[i].suffix))
            return number * units[i].factor;
    return number;
}

static json_t *megabytes(int64_t count)
{
    return json_sprintf("%lldMi", (long long)count);
}

/* A request that is left out is taken to be the limit, and none may be above that. */
static json_t *make_resources(const json_t *given, const sb_limits *limits)
{
    json_t *resources = json_pack("{s{} s{}}", "limits", "requests");
    json_object_update(resources, (json_t *)given);
    json_t *requests = json_object_get(resources, "requests");
    if (read_quantity(sb_json_text(requests, "memory")) > (double)limits->memory_mb * MB)
        json_object_del(requests, "memory");
    if (read_quantity(sb_json_text(requests, "cpu")) > limits->cpus)
        json_object_del(requests, "cpu");
    if (merge(json_object_get(resources, "limits"),
              json_pack("{so so}", "memory", megabytes(limits->memory_mb), "cpu",
                        json_sprintf("%ldm", (long)(limits->cpus * 1000 + 0.5)))))
        return resources;
    json_decref(resources);
    return NULL;
}

/* The pod as a whole, which is what gVisor runs in, has limits only if each container has. */
static bool confine(json_t *container, json_t *resources)
{
    return merge(container,
                 json_pack("{sO ss ss s{sb sb s{s[s]}}}", "resources", resources,
                           "terminationMessagePath", SB_POD_LAST_WORDS, "terminationMessagePolicy",
                           "FallbackToLogsOnError", "securityContext", "allowPrivilegeEscalation",
                           false, "readOnlyRootFilesystem", true, "capabilities", "drop", "ALL"));
}

static json_t *mount_of(const char *volume, const char *path, bool read_only)
{
    return json_pack("{ss ss sb}", "name", volume, "mountPath", path, "readOnly", read_only);
}

static bool fit_containers(json_t *installer, json_t *session, const sb_pod_plan *plan)
{
    char lock[2 * sizeof *plan->lock + 1];
    sodium_bin2hex(lock, sizeof lock, (const unsigned char *)plan->lock, sizeof *plan->lock);
    json_auto_t *resources = make_resources(json_object_get(session, "resources"), &plan->limits);
    return confine(installer, resources) && confine(session, resources) &&
           extend(installer, "volumeMounts",
                  json_pack("[o]", mount_of("cellgate", SB_GUEST_ASSETS, false))) &&
           merge(session, json_pack("{s[s] s[] ss}", "command", SB_POD_PROGRAM, "args",
                                    "workingDir", "/")) &&
           extend(session, "env",
                  json_pack("[{ss ss}]", "name", SB_POD_LOCK_VARIABLE, "value", lock)) &&
           extend(session, "volumeMounts",
                  json_pack("[ooo]", mount_of("cellgate", SB_GUEST_ASSETS, true),
                            mount_of("workspace", SB_GUEST_WORKSPACE, false),
                            mount_of("workspace", SB_GUEST_HOME, false)));
}

static bool fit_pod(json_t *spec, const sb_pod_plan *plan)
{
    json_t *workspace = plan->storage_class
                            ? json_pack("{ss s{ss}}", "name", "workspace", "persistentVolumeClaim",
                                        "claimName", plan->name)
                            : json_pack("{ss s{so}}", "name", "workspace", "emptyDir", "sizeLimit",
                                        megabytes(plan->limits.disk_mb));
    /* A pod that is started again keeps its workspace. */
    return extend(spec, "volumes",
                  json_pack("[o{ss s{}}]", workspace, "name", "cellgate", "emptyDir")) &&
           merge(spec, json_pack("{ss ss si sb sb sb sb sb sb}", "runtimeClassName", "gvisor",
                                 "restartPolicy", "Always", "terminationGracePeriodSeconds", 1,
                                 "automountServiceAccountToken", false, "enableServiceLinks", false,
                                 "hostNetwork", false, "hostPID", false, "hostIPC", false,
                                 "shareProcessNamespace", false)) &&
           merge(spec, json_pack("{s{sb si si si ss s{ss}}}", "securityContext", "runAsNonRoot",
                                 true, "runAsUser", SB_GUEST_ID, "runAsGroup", SB_GUEST_ID,
                                 "fsGroup", SB_GUEST_ID, "fsGroupChangePolicy", "OnRootMismatch",
                                 "seccompProfile", "type", "RuntimeDefault"));
}

static json_t *make_metadata(const json_t *given, const sb_pod_plan *plan)
{
    json_t *metadata = json_pack("{ss s{} sO*}", "name", plan->name, "labels", "annotations",
                                 json_object_get(given, "annotations"));
    json_t *labels = json_object_get(metadata, "labels");
    json_object_update(labels, json_object_get(given, "labels"));
    if (merge(labels,
              json_pack("{ss}", "app.kubernetes.io/name", strchr(SB_POD_SELECTOR, '=') + 1)))
        return metadata;
    json_decref(metadata);
    return NULL;
}

json_t *sb_pod_make(const json_t *template, const sb_pod_plan *plan, sb_error *error)
{
    json_auto_t *spec = json_deep_copy(json_object_get(template, "spec"));
    json_t *installers = json_object_get(spec, "initContainers");
    json_t *containers = json_object_get(spec, "containers");
    if (json_array_size(installers) != 1 || json_array_size(containers) != 1) {
        sb_fail(error, -EINVAL,
                "its PodTemplate must have one init container, which runs `cellgate-pod install`, "
                "and one container, with the kernel's image");
        return NULL;
    }
    json_auto_t *metadata = make_metadata(json_object_get(template, "metadata"), plan);
    json_t *pod = NULL;
    if (fit_containers(json_array_get(installers, 0), json_array_get(containers, 0), plan) &&
        fit_pod(spec, plan) &&
        merge(json_object_get(metadata, "labels"),
              json_pack("{ss}", SB_POD_STATE_LABEL, plan->spare ? "spare" : "claimed")))
        pod = json_pack("{ss ss sO sO}", "apiVersion", "v1", "kind", "Pod", "metadata", metadata,
                        "spec", spec);
    if (!pod)
        sb_fail(error, -ENOMEM, "cannot describe a pod");
    return pod;
}

json_t *sb_pod_make_claim(const sb_pod_plan *plan)
{
    return json_pack("{ss ss so s{ss s[s] s{s{so}}}}", "apiVersion", "v1", "kind",
                     "PersistentVolumeClaim", "metadata", make_metadata(NULL, plan), "spec",
                     "storageClassName", plan->storage_class, "accessModes", "ReadWriteOnce",
                     "resources", "requests", "storage", megabytes(plan->limits.disk_mb));
}
