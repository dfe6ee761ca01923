/* Making, finding, claiming and deleting a session's pod. */
#include <sodium.h>

#include "gateway/backend/kubernetes/parts.h"
#include "sandbox/smallfile.h"

#define CLAIMS "persistentvolumeclaims"
#define MAX_CLAIM_TRIES 8
#define MAX_ATTACH_TRIES 3

static int call(gw_pod_job *job, const char *method, const char *resource, const json_t *body,
                json_t **out)
{
    gw_pod_name name = gw_pod_name_of(job->request.volume);
    gw_api_request request = {method, resource, strcmp(method, "POST") ? name.text : NULL, body, 0};
    return gw_api_call(job->cluster->api, request, out, &job->error);
}

/* From the API itself, since the watched copy may be behind. */
static int fetch(gw_pod_job *job, sb_pod_status *out)
{
    json_auto_t *pod = NULL;
    int result = call(job, "GET", "pods", NULL, &pod);
    *out = pod ? sb_pod_status_of(pod) : (sb_pod_status){.trouble = "the pod is gone"};
    return result == -ENOENT ? 0 : result;
}

static int delete (gw_pod_job *job, const char *resource)
{
    int result = call(job, "DELETE", resource, NULL, NULL);
    return result == -ENOENT ? 0 : result;
}

static json_t *make_pod(gw_pod_job *job, const sb_pod_plan *plan)
{
    gw_cluster *cluster = job->cluster;
    pthread_mutex_lock(&cluster->lock);
    json_auto_t *blueprint =
        json_loads(sb_json_text(cluster->blueprints, job->request.template_name), 0, NULL);
    pthread_mutex_unlock(&cluster->lock);
    return sb_pod_make(blueprint, plan, &job->error);
}

static int create(gw_pod_job *job, sb_pod_status *out)
{
    const gw_template_config *template = gw_pod_template(job);
    if (!template)
        return -ENOENT;
    sb_key key;
    sb_key_derive(job->cluster->master, job->request.volume, &key);
    sodium_memzero(key.private_key, sizeof key.private_key);
    gw_pod_name name = gw_pod_name_of(job->request.volume);
    sb_pod_plan plan = {name.text, job->request.limits, &key.lock,
                        job->request.operation == SB_LAUNCH ? template->storage_class : NULL,
                        job->request.flags & SB_BACKGROUND};
    json_auto_t *draft = make_pod(job, &plan);
    if (!draft)
        return -EINVAL;
    json_auto_t *claim = plan.storage_class ? gw_must(sb_pod_make_claim(&plan)) : NULL;
    json_auto_t *pod = NULL;
    int result = claim ? call(job, "POST", CLAIMS, claim, NULL) : 0;
    if (result == 0 || result == -EEXIST)
        result = call(job, "POST", "pods", draft, &pod);
    *out = sb_pod_status_of(pod);
    return result == -EEXIST ? fetch(job, out) : result;
}

static int check_patience(gw_pod_job *job, const sb_pod_status *pod)
{
    if (job->cluster->stopping)
        return sb_fail(&job->error, -ECANCELED, "the gateway is stopping");
    if (sb_now_ms() < job->deadline_ms)
        return 0;
    return sb_fail(&job->error, -ETIMEDOUT, "start_timeout ran out, and %s",
                   pod->phase == SB_POD_RUNNING
                       ? "the pod cannot be reached. Check the cluster's network policies"
                       : pod->trouble);
}

/* Waits a moment. News of an earlier pod of that name is none. */
static void await_news(gw_pod_job *job, sb_pod_status *pod)
{
    gw_pods *pods = job->cluster->pods;
    sb_pod_status known = gw_pods_get(pods, job->request.volume);
    if (strcmp(known.uid, pod->uid) != 0 || !strcmp(known.version, pod->version))
        gw_pods_await(pods, job->request.volume, &known);
    known = gw_pods_get(pods, job->request.volume);
    if (!strcmp(known.uid, pod->uid))
        *pod = known;
}

/* A pod that has ended keeps its name until it is deleted. Its claim outlives it. Only its
 * removal is news: the watched copy may still show it running. */
static int clear_away(gw_pod_job *job, sb_pod_status *pod)
{
    sb_pod_status ended = *pod;
    int result = delete (job, "pods");
    while (result == 0 && pod->phase != SB_POD_GONE && (result = check_patience(job, &ended)) == 0)
        await_news(job, pod);
    return result;
}

static int provide(gw_pod_job *job, sb_pod_status *pod)
{
    int result = 0;
    *pod = gw_pods_get(job->cluster->pods, job->request.volume);
    if (pod->phase != SB_POD_GONE)
        result = fetch(job, pod);
    if (result == 0 && pod->phase == SB_POD_ENDING)
        result = clear_away(job, pod);
    return result == 0 && pod->phase == SB_POD_GONE ? create(job, pod) : result;
}

static int dial(gw_pod_job *job, const sb_pod_status *pod, sb_pod_service service, sb_sealed *out)
{
    sb_pod_request request = {service, (uint32_t)job->request.limits.memory_mb, ""};
    memcpy(request.sandbox, job->request.sandbox, SB_ID_SIZE);
    return pod->phase == SB_POD_RUNNING
               ? gw_pod_dial(job->cluster, job->request.volume, pod->address, &request, out)
               : -ENOTCONN;
}

int gw_pod_reach(gw_pod_job *job, sb_pod_service service, sb_pod_status *pod, sb_sealed *out)
{
    int result = provide(job, pod);
    /* An unschedulable pod is waited for, since the cluster may be adding a node. */
    for (; result == 0; await_news(job, pod)) {
        if (pod->phase < SB_POD_WAITING)
            return sb_fail(&job->error, -EIO, "%s", pod->trouble);
        int answer = dial(job, pod, service, out);
        if (answer >= 0)
            return answer;
        result = answer == -ENOTCONN
                     ? check_patience(job, pod)
                     : sb_fail(&job->error, -EIO,
                               "the pod cannot start a sandbox: %s. The RuntimeClass gvisor must "
                               "be gVisor of 2024 or later",
                               strerror(-answer));
    }
    return result;
}

static int open_stream(gw_pod_job *job, const sb_pod_status *pod, sb_sealed *sealed)
{
    gw_cluster *cluster = job->cluster;
    pthread_mutex_lock(&cluster->lock);
    json_object_set_new(cluster->homes, job->request.sandbox, json_string(job->request.volume));
    pthread_mutex_unlock(&cluster->lock);
    int result = gw_pod_relay(cluster, job->request.volume, pod, sealed, &job->answer);
    return result < 0 ? sb_fail_call(&job->error, result, "cannot relay the pod's stream") : 0;
}

int gw_pod_launch(gw_pod_job *job)
{
    sb_pod_status pod;
    sb_sealed_auto sealed = {.fd = -1};
    int result = gw_pod_reach(job, SB_POD_START, &pod, &sealed);
    return result < 0 ? result : open_stream(job, &pod, &sealed);
}

/* The patch names the version in which the pod was seen to be spare, so only one claim can win. */
static int claim(gw_pod_job *job)
{
    sb_pod_status pod = gw_pods_get(job->cluster->pods, job->request.volume);
    int result = 0;
    for (int tries = 0; result == 0 && tries < MAX_CLAIM_TRIES; tries++) {
        if (!pod.spare || pod.phase != SB_POD_RUNNING)
            break;
        json_auto_t *patch =
            gw_must(json_pack("{s{ss s{ss}}}", "metadata", "resourceVersion", pod.version, "labels",
                              SB_POD_STATE_LABEL, "claimed"));
        result = call(job, "PATCH", "pods", patch, NULL);
        if (result != -EEXIST)
            return result;
        result = fetch(job, &pod);
    }
    return result < 0 ? result : sb_fail(&job->error, -EIO, "the pod is no longer spare");
}

int gw_pod_attach(gw_pod_job *job)
{
    if (job->request.flags & SB_CLAIM)
        return claim(job);
    sb_pod_status pod = gw_pods_get(job->cluster->pods, job->request.volume);
    sb_sealed_auto sealed = {.fd = -1};
    for (int tries = 0; tries < MAX_ATTACH_TRIES; tries++, await_news(job, &pod)) {
        int result = pod.phase == SB_POD_RUNNING ? dial(job, &pod, SB_POD_ATTACH, &sealed) : -ESRCH;
        if (result >= 0)
            return open_stream(job, &pod, &sealed);
        if (result == -ESRCH)
            return sb_fail(&job->error, -ESRCH, "%s",
                           pod.phase <= SB_POD_ENDING ? pod.trouble
                           : *pod.last_end            ? pod.last_end
                                                      : "the sandbox ended");
    }
    return sb_fail(&job->error, -EHOSTUNREACH, "its pod cannot be reached");
}

int gw_pod_remove(gw_pod_job *job)
{
    gw_cluster *cluster = job->cluster;
    sb_request *request = &job->request;
    bool with_volume = *request->volume;
    pthread_mutex_lock(&cluster->lock);
    if (!with_volume)
        snprintf(request->volume, SB_ID_SIZE, "%s", sb_json_text(cluster->homes, request->sandbox));
    json_object_del(cluster->homes, request->sandbox);
    pthread_mutex_unlock(&cluster->lock);
    if (with_volume) {
        int result = delete (job, "pods");
        return result < 0 ? result : delete (job, CLAIMS);
    }
    /* In a pod that does not answer, the sandbox has ended, or will at the next launch. */
    sb_pod_status pod = gw_pods_get(cluster->pods, request->volume);
    sb_sealed_auto sealed = {.fd = -1};
    (void)dial(job, &pod, SB_POD_STOP, &sealed);
    return 0;
}
