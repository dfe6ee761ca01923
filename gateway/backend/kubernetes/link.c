/* Connections to pods: a sandbox's stream, and a workspace's files. */
#include <fcntl.h>
#include <sodium.h>
#include <sys/socket.h>

#include "gateway/backend/kubernetes/files.h"
#include "gateway/backend/kubernetes/parts.h"
#include "sandbox/pod/remote_files.h"

#define CONNECT_LIMIT_MS 3000
/* A pod's first process shares its processors with the session's code. */
#define ANSWER_LIMIT_MS 30000
/* How long the cluster gets to say why a pod fell silent. */
#define INQUEST_MS 15000

int gw_pod_dial(gw_cluster *cluster, const char *volume, const char *address,
                const sb_pod_request *request, sb_sealed *out)
{
    sb_key key;
    sb_key_derive(cluster->master, volume, &key);
    *out = (sb_sealed){.fd = sb_tcp_connect(address, SB_POD_PORT, CONNECT_LIMIT_MS)};
    out->deadline_ms = sb_now_ms() + ANSWER_LIMIT_MS;
    int32_t answer;
    if (out->fd < 0 || sb_sealed_call(out, &key) < 0 ||
        sb_sealed_send(out, request, sizeof *request) < 0 ||
        sb_sealed_receive(out, &answer, sizeof answer) < 0 || answer == INT32_MIN)
        answer = -ENOTCONN;
    sodium_memzero(&key, sizeof key);
    if (answer < 0)
        sb_sealed_close(out);
    return answer;
}

typedef struct {
    gw_cluster *cluster;
    gw_pod_tie tie;
    sb_sealed pod;
    int source, sink;
} stream;

static void report_cause(const stream *self)
{
    const char *cause = "the connection to the pod was lost";
    sb_pod_status pod;
    for (int64_t end_ms = sb_now_ms() + INQUEST_MS;
         sb_now_ms() < end_ms && !self->cluster->stopping;) {
        pod = gw_pods_get(self->cluster->pods, self->tie.volume);
        bool ended = pod.restarts != self->tie.restarts || pod.phase != SB_POD_RUNNING;
        if (pod.phase <= SB_POD_ENDING || (ended && *pod.last_end)) {
            cause = pod.phase <= SB_POD_ENDING ? pod.trouble : pod.last_end;
            break;
        }
        gw_pods_await(self->cluster->pods, self->tie.volume, &pod);
    }
    (void)send(self->source, cause, strlen(cause),
               MSG_NOSIGNAL); /* Nobody may be left to read it. */
}

static void relay(void *context)
{
    stream *self = context;
    int result = sb_sealed_relay(&self->pod, self->source, self->sink);
    gw_pods_untie(self->cluster->pods, &self->tie);
    sb_sealed_close(&self->pod);
    /* A pod that is killed may lose its init first, and so seem to end in good order. */
    if (result < 0 || gw_pods_get(self->cluster->pods, self->tie.volume).phase <= SB_POD_ENDING)
        report_cause(self);
    close(self->sink);
    close(self->source);
    free(self);
}

static int open_pair(int *own, int *other)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return -errno;
    *own = ends[0];
    *other = ends[1];
    return 0;
}

int gw_pod_relay(gw_cluster *cluster, const char *volume, const sb_pod_status *pod,
                 sb_sealed *sealed, sb_answer *answer)
{
    stream *self = gw_alloc(sizeof *self);
    *self = (stream){cluster, .pod = *sealed, .source = -1, .sink = -1};
    gw_pods_tie(cluster->pods, &self->tie, volume, pod, sealed->fd);
    int result = open_pair(&self->source, &answer->fds[SB_FD_INPUT]);
    if (result == 0 && (result = open_pair(&self->sink, &answer->fds[SB_FD_OUTPUT])) == 0 &&
        (result = sb_thread_start(relay, self)) == 0) {
        sealed->fd = -1;
        return 0;
    }
    gw_pods_untie(cluster->pods, &self->tie);
    if (self->source >= 0)
        close(self->source);
    if (self->sink >= 0)
        close(self->sink);
    free(self);
    return result;
}

struct gw_pod_files {
    gw_cluster *cluster;
    char volume[SB_ID_SIZE];
    bool dialled;
    sb_sealed pod;
};

gw_pod_files *gw_pod_files_new(gw_cluster *cluster, const char *volume)
{
    gw_pod_files *self = gw_alloc(sizeof *self);
    *self = (gw_pod_files){.cluster = cluster, .pod.fd = -1};
    snprintf(self->volume, sizeof self->volume, "%s", volume);
    return self;
}

void gw_pod_files_destroy(gw_pod_files **files_p)
{
    if (*files_p)
        sb_sealed_close(&(*files_p)->pod);
    free(*files_p);
    *files_p = NULL;
}

ssize_t gw_pod_files_perform(gw_pod_files *files, const sb_files_call *call)
{
    if (!files->dialled && call->operation != SB_FILES_CLOSE) {
        files->dialled = true;
        sb_pod_status pod = gw_pods_get(files->cluster->pods, files->volume);
        (void)gw_pod_dial(files->cluster, files->volume, pod.address,
                          &(sb_pod_request){.service = SB_POD_FILES},
                          &files->pod); /* See its fd. */
    }
    ssize_t result = files->pod.fd < 0 ? -ENOTCONN : sb_remote_files_perform(&files->pod, call);
    if (result == -ENOTCONN)
        sb_sealed_close(&files->pod);
    return result;
}
