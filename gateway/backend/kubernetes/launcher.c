/* Answers the requests of sandbox/launcher/request.h, each on a thread of its own. A volume is a
 * pod, with its claim if it has one, and a sandbox is an init in that pod. So a kernel that is
 * restarted, or has died, leaves the workspace as it was. */
#include <sys/socket.h>

#include "gateway/backend/kubernetes/parts.h"

static json_t *name_of(const json_t *object)
{
    return json_string(*gw_api_meta(object, "deletionTimestamp") ? ""
                                                                 : gw_api_meta(object, "name"));
}

/* A sandbox that no record names is ended by its pod's next launch, so none is listed. */
static int list(gw_pod_job *job)
{
    json_auto_t *claims = gw_api_list(job->cluster->api, "persistentvolumeclaims", SB_POD_SELECTOR,
                                      name_of, NULL, &job->error);
    json_t *volumes = gw_pods_list(job->cluster->pods), *name;
    size_t i;
    json_array_foreach (claims, i, name)
        if (gw_pod_volume_of(json_string_value(name)))
            json_array_append_new(volumes, json_string(gw_pod_volume_of(json_string_value(name))));
    json_object_set_new(job->answer.body, "volumes", volumes);
    return claims ? 0 : -EIO;
}

static int (*const operations[SB_OPERATIONS])(gw_pod_job *job) = {
    [SB_DESCRIBE] = gw_pod_describe,
    [SB_LAUNCH] = gw_pod_launch,
    [SB_ATTACH] = gw_pod_attach,
    [SB_REMOVE] = gw_pod_remove,
    [SB_LIST] = list,
};

static void work(void *context)
{
    gw_pod_job *job = context;
    int (*operation)(gw_pod_job *) = operations[job->request.operation];
    job->answer.body = gw_must(json_object());
    int result = operation
                     ? operation(job)
                     : sb_fail(&job->error, -ENOTSUP, "that is not supported by this runtime");
    if (result < 0) {
        sb_answer_release(&job->answer);
        job->answer.body = gw_must(json_pack("{si so}", "errno", -result, "message",
                                             gw_json_text(kp_span_of(job->error.text))));
    }
    sb_answer_send(job->socket, &job->answer);
    sb_answer_release(&job->answer);
    close(job->socket);
    free(job);
}

static void serve(void *context)
{
    gw_cluster *cluster = context;
    char bytes[sizeof(sb_request) + 1];
    int socket;
    for (ssize_t size;
         (size = sb_request_receive(cluster->requests, bytes, sizeof bytes, &socket));) {
        if (socket < 0)
            continue;
        gw_pod_job *job = gw_alloc(sizeof *job);
        *job = (gw_pod_job){cluster, .socket = socket, .answer = SB_ANSWER_EMPTY,
                            .deadline_ms =
                                sb_now_ms() + (int64_t)(cluster->config->start_timeout_s * 1000)};
        /* Without a thread, the gateway sees the socket close unanswered. */
        if (!sb_request_parse(bytes, (size_t)size, &job->request) ||
            sb_thread_start(work, job) < 0) {
            close(socket);
            free(job);
        }
    }
}

int gw_pod_launcher_start(gw_cluster *cluster)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    cluster->requests = ends[1];
    int result = sb_thread_start(serve, cluster);
    if (result < 0) {
        close(ends[0]);
        close(ends[1]);
    }
    return result < 0 ? result : ends[0];
}

const gw_template_config *gw_pod_template(gw_pod_job *job)
{
    const gw_config *config = job->cluster->config;
    for (size_t i = 0; i < config->template_count; i++)
        if (!strcmp(config->templates[i].name, job->request.template_name))
            return &config->templates[i];
    sb_fail(&job->error, -ENOENT, "there is no template %s", job->request.template_name);
    return NULL;
}
