#include <czmq.h>

#include "gateway/backend/kubernetes/parts.h"

#define REMEMBERED_GONE 1024
#define AWAIT_MS 250
#define RETRY_MS 1000
#define DOUBTED_SILENCE_S 4

struct gw_pods {
    gw_api *api;
    gw_api_version version;
    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t news;
    zhashx_t *statuses;
    char gone[REMEMBERED_GONE][SB_ID_SIZE]; /* A ring. */
    size_t gone_count;
    LIST_HEAD(, gw_pod_tie) ties;
};

gw_pod_name gw_pod_name_of(const char *volume)
{
    gw_pod_name name;
    snprintf(name.text, sizeof name.text, SB_POD_PREFIX "%s", volume);
    return name;
}

const char *gw_pod_volume_of(const char *name)
{
    size_t size = strlen(SB_POD_PREFIX);
    return !strncmp(name, SB_POD_PREFIX, size) && sb_id_is_valid(name + size) ? name + size : NULL;
}

static void forget(void **status_p)
{
    free(*status_p);
    *status_p = NULL;
}

static void check_tie(const gw_pod_tie *tie, const sb_pod_status *now)
{
    bool runs = now && now->phase == SB_POD_RUNNING && now->restarts == tie->restarts &&
                !strcmp(now->uid, tie->uid);
    sb_tcp_limit_silence(tie->fd, runs ? SB_TCP_SILENCE_S : DOUBTED_SILENCE_S);
}

static void store(gw_pods *self, const char *volume, sb_pod_status status, bool deleted)
{
    if (deleted) {
        if (status.phase != SB_POD_ENDING)
            snprintf(status.trouble, sizeof status.trouble, "the pod was deleted");
        status.phase = SB_POD_GONE;
        char *slot = self->gone[self->gone_count++ % REMEMBERED_GONE];
        const sb_pod_status *oldest = zhashx_lookup(self->statuses, slot);
        if (oldest && oldest->phase == SB_POD_GONE)
            zhashx_delete(self->statuses, slot);
        snprintf(slot, SB_ID_SIZE, "%s", volume);
    }
    const gw_pod_tie *tie;
    LIST_FOREACH (tie, &self->ties, link)
        if (!strcmp(tie->volume, volume))
            check_tie(tie, &status);
    zhashx_update(self->statuses, volume, memcpy(gw_alloc(sizeof status), &status, sizeof status));
    pthread_cond_broadcast(&self->news);
}

static void changed(void *context, const json_t *pod, bool deleted)
{
    gw_pods *self = context;
    const char *volume = gw_pod_volume_of(gw_api_meta(pod, "name"));
    pthread_mutex_lock(&self->lock);
    if (volume)
        store(self, volume, sb_pod_status_of(pod), deleted);
    pthread_mutex_unlock(&self->lock);
}

/* Thousands of whole pods would take gigabytes. */
static json_t *digest(const json_t *pod)
{
    sb_pod_status status = sb_pod_status_of(pod);
    return json_pack("[so]", gw_api_meta(pod, "name"),
                     json_stringn_nocheck((char *)&status, sizeof status));
}

static json_t *list_volumes(gw_pods *self, bool with_deleted)
{
    json_t *volumes = gw_must(json_array());
    for (sb_pod_status *each = zhashx_first(self->statuses); each;
         each = zhashx_next(self->statuses))
        if (each->phase != SB_POD_GONE && (with_deleted || !each->deleted))
            json_array_append_new(volumes, json_string(zhashx_cursor(self->statuses)));
    return volumes;
}

static bool list_afresh(gw_pods *self, sb_error *error)
{
    json_auto_t *all =
        gw_api_list(self->api, "pods", SB_POD_SELECTOR, digest, &self->version, error);
    if (!all)
        return false;
    json_auto_t *present = gw_must(json_object());
    size_t i;
    json_t *each;
    pthread_mutex_lock(&self->lock);
    json_array_foreach (all, i, each) {
        const char *volume = gw_pod_volume_of(json_string_value(json_array_get(each, 0)));
        sb_pod_status status;
        memcpy(&status, json_string_value(json_array_get(each, 1)), sizeof status);
        if (volume && json_object_set_new(present, volume, json_true()) == 0)
            store(self, volume, status, false);
    }
    json_auto_t *known = list_volumes(self, true);
    json_array_foreach (known, i, each) {
        const char *volume = json_string_value(each);
        if (!json_object_get(present, volume))
            store(self, volume, *(sb_pod_status *)zhashx_lookup(self->statuses, volume), true);
    }
    pthread_mutex_unlock(&self->lock);
    return true;
}

static void watch(void *context)
{
    gw_pods *self = context;
    for (bool expired = false;; usleep(RETRY_MS * 1000)) {
        sb_error error;
        int result = expired && !list_afresh(self, &error)
                         ? -ESTALE
                         : gw_api_watch(self->api, "pods", SB_POD_SELECTOR, &self->version, changed,
                                        self, &error);
        expired = result == -ESTALE;
        if (result < 0)
            gw_log(expired ? GW_LOG_INFO : GW_LOG_WARNING, "watch.ended", "cause", error.text);
    }
}

gw_pods *gw_pods_start(gw_api *api, sb_error *error)
{
    gw_pods *self = gw_alloc(sizeof *self);
    self->api = api;
    self->statuses = gw_must(zhashx_new());
    zhashx_set_destructor(self->statuses, forget);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->news, NULL);
    if (list_afresh(self, error)) {
        int result = sb_thread_start(watch, self);
        if (result == 0)
            return self;
        sb_fail_call(error, result, "cannot watch the pods");
    }
    zhashx_destroy(&self->statuses);
    free(self);
    return NULL;
}

sb_pod_status gw_pods_get(gw_pods *pods, const char *volume)
{
    pthread_mutex_lock(&pods->lock);
    const sb_pod_status *found = zhashx_lookup(pods->statuses, volume);
    sb_pod_status status = found ? *found : (sb_pod_status){.trouble = "the pod is gone"};
    pthread_mutex_unlock(&pods->lock);
    return status;
}

void gw_pods_await(gw_pods *pods, const char *volume, const sb_pod_status *known)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += AWAIT_MS * 1000000L;
    end.tv_sec += end.tv_nsec / 1000000000;
    end.tv_nsec %= 1000000000;
    pthread_mutex_lock(&pods->lock);
    for (const sb_pod_status *now;
         (!(now = zhashx_lookup(pods->statuses, volume)) ||
          !strcmp(now->version, known->version)) &&
         pthread_cond_clockwait(&pods->news, &pods->lock, CLOCK_MONOTONIC, &end) == 0;)
        continue;
    pthread_mutex_unlock(&pods->lock);
}

json_t *gw_pods_list(gw_pods *pods)
{
    pthread_mutex_lock(&pods->lock);
    json_t *volumes = list_volumes(pods, false);
    pthread_mutex_unlock(&pods->lock);
    return volumes;
}

void gw_pods_tie(gw_pods *pods, gw_pod_tie *tie, const char *volume, const sb_pod_status *pod,
                 int fd)
{
    *tie = (gw_pod_tie){.restarts = pod->restarts, .fd = fd};
    snprintf(tie->volume, sizeof tie->volume, "%s", volume);
    memcpy(tie->uid, pod->uid, sizeof tie->uid);
    pthread_mutex_lock(&pods->lock);
    LIST_INSERT_HEAD(&pods->ties, tie, link);
    check_tie(tie, zhashx_lookup(pods->statuses, tie->volume));
    pthread_mutex_unlock(&pods->lock);
}

void gw_pods_untie(gw_pods *pods, gw_pod_tie *tie)
{
    pthread_mutex_lock(&pods->lock);
    LIST_REMOVE(tie, link);
    pthread_mutex_unlock(&pods->lock);
}
