/* What is in a template's image. A pod that runs no kernel is asked, and its answer is stored until
 * the PodTemplate changes, so that a take-over need not wait for one. */
#include <sodium.h>

#include "gateway/backend/kubernetes/parts.h"
#include "kernelproto/message.h"
#include "sandbox/smallfile.h"

#define FORMAT 1

static bool is_manifest(const json_t *manifest)
{
    const char *name;
    json_t *value, *env = json_object_get(manifest, "env");
    json_object_foreach (env, name, value)
        if (!json_is_string(value))
            return false;
    return json_is_object(env) && json_is_object(json_object_get(manifest, "kernels"));
}

static json_t *ask_pod(gw_pod_job *job)
{
    sb_pod_status pod;
    sb_sealed_auto sealed = {.fd = -1};
    int size = gw_pod_reach(job, SB_POD_DESCRIBE, &pod, &sealed);
    if (size < 0)
        return NULL;
    gw_text_auto *text = size <= SB_POD_MAX_MANIFEST_BYTES ? gw_alloc((size_t)size + 1) : NULL;
    json_auto_t *manifest = text && sb_sealed_receive(&sealed, text, (size_t)size) == 0
                                ? json_loadb(text, (size_t)size, JSON_REJECT_DUPLICATES, NULL)
                                : NULL;
    if (is_manifest(manifest))
        return json_incref(manifest);
    sb_fail(&job->error, -EIO, "the pod did not describe its image");
    return NULL;
}

static json_t *probe(gw_pod_job *job, const gw_template_config *template)
{
    job->request.limits = template->limits;
    kp_uuid_make(job->request.volume);
    json_t *manifest = ask_pod(job);
    gw_pod_job removal = *job;
    if (gw_pod_remove(&removal) < 0)
        gw_log(GW_LOG_ERROR, "remove.failed", "cause", removal.error.text);
    return manifest;
}

static json_t *find_manifest(gw_pod_job *job, const gw_template_config *template,
                             const char *blueprint)
{
    gw_api *api = job->cluster->api;
    unsigned char digest[crypto_generichash_BYTES];
    char fingerprint[2 * sizeof digest + 1], name[2 * GW_NAME_SIZE];
    crypto_generichash(digest, sizeof digest, (const unsigned char *)blueprint, strlen(blueprint),
                       NULL, 0);
    sodium_bin2hex(fingerprint, sizeof fingerprint, digest, sizeof digest);
    snprintf(name, sizeof name, "cellgate-image-%s", template->image);
    sb_error ignored; /* Then a pod is asked, now or at the next start. */
    json_auto_t *secret = NULL;
    (void)gw_api_call(api, (gw_api_request){"GET", "secrets", .name = name}, &secret, &ignored);
    json_auto_t *stored = gw_api_unwrap(secret);
    json_t *manifest = json_object_get(stored, "manifest");
    if (json_integer_value(json_object_get(stored, "format")) == FORMAT &&
        !strcmp(sb_json_text(stored, "fingerprint"), fingerprint) && is_manifest(manifest))
        return json_incref(manifest);
    if (!(manifest = probe(job, template)))
        return NULL;
    json_auto_t *content = gw_must(json_pack("{si ss sO}", "format", FORMAT, "fingerprint",
                                             fingerprint, "manifest", manifest));
    json_auto_t *draft = gw_api_wrap(name, "image", content);
    (void)gw_api_call(
        api, (gw_api_request){secret ? "PUT" : "POST", "secrets", secret ? name : NULL, draft, 0},
        NULL, &ignored);
    return manifest;
}

int gw_pod_describe(gw_pod_job *job)
{
    gw_cluster *cluster = job->cluster;
    const gw_template_config *template = gw_pod_template(job);
    json_auto_t *object = NULL;
    if (!template ||
        gw_api_call(cluster->api, (gw_api_request){"GET", "podtemplates", .name = template->image},
                    &object, &job->error) < 0)
        return -EIO;
    gw_text_auto *blueprint =
        json_dumps(json_object_get(object, "template"), JSON_COMPACT | JSON_SORT_KEYS);
    if (!blueprint)
        return sb_fail(&job->error, -EINVAL, "its PodTemplate is empty");
    pthread_mutex_lock(&cluster->lock);
    json_object_set_new(cluster->blueprints, template->name, json_string(blueprint));
    pthread_mutex_unlock(&cluster->lock);
    json_t *manifest = find_manifest(job, template, blueprint);
    json_object_set_new(job->answer.body, "origin", json_null());
    return json_object_set_new(job->answer.body, "manifest", manifest) == 0 ? 0 : -EIO;
}
