#include "gateway/backend/kubernetes/api.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "sandbox/pod/tcp.h"
#include "sandbox/smallfile.h"

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define MAX_IDLE_HANDLES 16
#define MAX_TOKEN_BYTES 16384
#define PAGE_OBJECTS 100
#define MAX_LIST_TRIES 3
#define CONNECT_LIMIT_MS 3000L
#define FIRST_PAUSE_MS 100
#define LAST_PAUSE_MS 3200
#define WATCH_S 240

struct gw_api {
    char *server, *namespace, *credentials;
    pthread_mutex_t lock;
    CURL *idle[MAX_IDLE_HANDLES]; /* Each keeps its connection. */
    size_t idle_count;
};

typedef struct {
    gw_api_request request;
    const char *query;
    kp_buffer answer;
    long status;
    curl_off_t retry_after_s;
    CURL *handle;
    /* For a watch. */
    gw_api_version *version;
    void (*changed)(void *context, const json_t *object, bool deleted);
    void *context;
} exchange;

gw_api *gw_api_new(const gw_config *config, gw_error *error)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    const char *folder =
        config->kubernetes_credentials ? config->kubernetes_credentials : SERVICE_ACCOUNT;
    if (!host || !port || access(sb_path_of("%s/token", folder).text, R_OK) < 0 ||
        curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        gw_fail(error, 500, "cannot_serve",
                "--runtime kubernetes runs in a pod: it needs KUBERNETES_SERVICE_HOST, "
                "KUBERNETES_SERVICE_PORT and %s/token. See docs/kubernetes.md.",
                folder);
        return NULL;
    }
    gw_api *api = gw_alloc(sizeof *api);
    api->server = gw_copy_text(
        sb_path_of(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port).text);
    api->namespace = gw_copy_text(config->kubernetes_namespace);
    api->credentials = gw_copy_text(folder);
    pthread_mutex_init(&api->lock, NULL);
    return api;
}

const char *gw_api_meta(const json_t *object, const char *name)
{
    return sb_json_text(json_object_get(object, "metadata"), name);
}

static CURL *take_handle(gw_api *api)
{
    pthread_mutex_lock(&api->lock);
    CURL *handle = api->idle_count ? api->idle[--api->idle_count] : NULL;
    pthread_mutex_unlock(&api->lock);
    return handle ? handle : gw_must(curl_easy_init());
}

static void return_handle(gw_api *api, CURL *handle, bool sound)
{
    curl_easy_reset(handle);
    pthread_mutex_lock(&api->lock);
    bool kept = sound && api->idle_count < MAX_IDLE_HANDLES;
    if (kept)
        api->idle[api->idle_count++] = handle;
    pthread_mutex_unlock(&api->lock);
    if (!kept)
        curl_easy_cleanup(handle);
}

/* False for an event that ends the watch, which is then left as the answer. */
static bool take_event(exchange *self, size_t size)
{
    json_auto_t *event = json_loadb(self->answer.data, size, JSON_ALLOW_NUL, NULL);
    const char *type = sb_json_text(event, "type");
    const json_t *object = json_object_get(event, "object");
    if (!*gw_api_meta(object, "resourceVersion")) {
        self->status = json_integer_value(json_object_get(object, "code")) == 410 ? 410 : 500;
        return false;
    }
    snprintf(self->version->text, sizeof self->version->text, "%s",
             gw_api_meta(object, "resourceVersion"));
    if (strcmp(type, "BOOKMARK") != 0)
        self->changed(self->context, object, !strcmp(type, "DELETED"));
    kp_buffer_drop(&self->answer, size + 1);
    return true;
}

static size_t take_bytes(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    exchange *self = context;
    kp_buffer_add(&self->answer, (kp_span){data, size});
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &self->status);
    for (const char *end;
         self->changed && self->status == 200 &&
         (end = memchr(kp_buffer_span(&self->answer).data, '\n', self->answer.size));)
        if (!take_event(self, (size_t)(end - self->answer.data)))
            return 0;
    return self->answer.status == KP_OK ? size : 0;
}

static void write_url(const gw_api *api, const exchange *self, kp_buffer *url)
{
    const gw_api_request *request = &self->request;
    kp_buffer_add_text(url, api->server);
    if (*request->resource != '/')
        kp_buffer_format(url, "/%s/namespaces/%s/",
                         strcmp(request->resource, "leases") ? "api/v1"
                                                             : "apis/coordination.k8s.io/v1",
                         api->namespace);
    kp_buffer_format(url, "%s%s%s%s", request->resource, request->name ? "/" : "",
                     request->name ? request->name : "", self->query ? self->query : "");
}

/* The kubelet replaces the token before it expires, so it is read for each request. */
static void authorise(const gw_api *api, CURL *handle)
{
    char token[MAX_TOKEN_BYTES];
    if (sb_smallfile_read(api->credentials, "token", token, sizeof token) < 0)
        *token = 0;
    token[strcspn(token, " \r\n")] = 0;
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, token);
    sodium_memzero(token, strlen(token));
    curl_easy_setopt(handle, CURLOPT_CAINFO, sb_path_of("%s/ca.crt", api->credentials).text);
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
}

static CURLcode transfer(gw_api *api, exchange *self)
{
    const char *method = self->request.method ? self->request.method : "GET";
    kp_buffer_auto url = {0};
    write_url(api, self, &url);
    gw_text_auto *body =
        self->request.body ? gw_must(json_dumps(self->request.body, JSON_COMPACT)) : NULL;
    struct curl_slist *headers = gw_must(curl_slist_append(
        NULL, strcmp(method, "PATCH") ? "Content-Type: application/json"
                                      : "Content-Type: application/merge-patch+json"));
    int64_t left_ms = self->request.deadline_ms - sb_now_ms();
    CURL *handle = self->handle = take_handle(api);
    authorise(api, handle);
    curl_easy_setopt(handle, CURLOPT_URL, url.data);
    if (body)
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "cellgate/" CELLGATE_VERSION);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_LIMIT_MS);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)(left_ms > 1 ? left_ms : 1));
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, self);
    kp_buffer_release(&self->answer);
    self->status = 0;
    CURLcode outcome = curl_easy_perform(handle);
    if (outcome == CURLE_OK)
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &self->status);
    else if (self->status < 300)
        self->status = 0;
    curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &self->retry_after_s);
    return_handle(api, handle, outcome == CURLE_OK);
    curl_slist_free_all(headers);
    return outcome;
}

/* A 401 may have met a token that was replaced a moment later. */
static CURLcode persist(gw_api *api, exchange *self)
{
    if (!self->request.deadline_ms)
        self->request.deadline_ms = sb_now_ms() + GW_API_LIMIT_MS;
    for (int64_t usual_ms = FIRST_PAUSE_MS;; usual_ms *= usual_ms < LAST_PAUSE_MS ? 2 : 1) {
        CURLcode outcome = transfer(api, self);
        bool passing = self->status == 429 || (self->status == 401 && usual_ms == FIRST_PAUSE_MS) ||
                       (!self->changed && (self->status == 0 || self->status >= 500));
        int64_t asked_s = self->retry_after_s < WATCH_S ? self->retry_after_s : WATCH_S;
        int64_t pause_ms =
            (asked_s > 0 ? asked_s * 1000 : usual_ms) + randombytes_uniform(FIRST_PAUSE_MS);
        if (!passing || sb_now_ms() + pause_ms >= self->request.deadline_ms)
            return outcome;
        usleep((useconds_t)pause_ms * 1000);
    }
}

static int perform(gw_api *api, exchange *self, json_t **out, sb_error *error)
{
    CURLcode outcome = persist(api, self);
    json_auto_t *answer =
        json_loadb(kp_buffer_span(&self->answer).data, self->answer.size, JSON_ALLOW_NUL, NULL);
    kp_buffer_release(&self->answer);
    long status = self->status;
    if (status == 0)
        return sb_fail(error, -EIO, "the Kubernetes API does not answer: %s",
                       curl_easy_strerror(outcome));
    if (status < 300 && (answer || self->changed)) {
        if (out)
            *out = json_incref(answer);
        return 0;
    }
    int cause = status == 404                   ? ENOENT
                : status == 409                 ? EEXIST
                : status == 410                 ? ESTALE
                : status >= 400 && status < 429 ? EPERM
                                                : EIO;
    return sb_fail(error, -cause, "the Kubernetes API answered %ld: %s", status,
                   sb_json_text(answer, "message"));
}

int gw_api_call(gw_api *api, gw_api_request request, json_t **out, sb_error *error)
{
    return perform(api, &(exchange){.request = request}, out, error);
}

static void add_parameter(kp_buffer *query, const char *name, const char *value)
{
    kp_buffer_format(query, "%c%s=", query->size ? '&' : '?', name);
    for (const unsigned char *byte = (const unsigned char *)value; *byte; byte++)
        kp_buffer_format(query, isalnum(*byte) ? "%c" : "%%%02X", *byte);
}

/* Replaces `page` by the one that follows it. */
static int turn_page(gw_api *api, const char *resource, const char *selector, json_t **page,
                     sb_error *error)
{
    kp_buffer_auto query = {0};
    kp_buffer_format(&query, "?limit=%d", PAGE_OBJECTS);
    add_parameter(&query, "labelSelector", selector);
    if (*page)
        add_parameter(&query, "continue", gw_api_meta(*page, "continue"));
    json_decref(*page);
    *page = NULL;
    return perform(api, &(exchange){.request.resource = resource, .query = query.data}, page,
                   error);
}

json_t *gw_api_list(gw_api *api, const char *resource, const char *selector,
                    json_t *(*digest)(const json_t *object), gw_api_version *version,
                    sb_error *error)
{
    json_auto_t *all = gw_must(json_array());
    json_auto_t *page = NULL;
    for (int tries = 1; !page || *gw_api_meta(page, "continue");) {
        int result = turn_page(api, resource, selector, &page, error);
        /* The pages are of one moment, which the server keeps for only so long. */
        if (result == -ESTALE && tries++ < MAX_LIST_TRIES)
            json_array_clear(all);
        else if (result < 0)
            return NULL;
        size_t i;
        const json_t *object;
        json_array_foreach (json_object_get(page, "items"), i, object)
            json_array_append_new(all, gw_must(digest(object)));
    }
    if (version)
        snprintf(version->text, sizeof version->text, "%s", gw_api_meta(page, "resourceVersion"));
    return json_incref(all);
}

int gw_api_watch(gw_api *api, const char *resource, const char *selector, gw_api_version *version,
                 void (*changed)(void *context, const json_t *object, bool deleted), void *context,
                 sb_error *error)
{
    kp_buffer_auto query = {0};
    kp_buffer_format(&query, "?watch=true&allowWatchBookmarks=true&timeoutSeconds=%d", WATCH_S);
    add_parameter(&query, "labelSelector", selector);
    add_parameter(&query, "resourceVersion", version->text);
    exchange watch = {.request = {.resource = resource,
                                  .deadline_ms = sb_now_ms() + WATCH_S * 1000L + GW_API_LIMIT_MS},
                      .query = query.data,
                      .version = version,
                      .changed = changed,
                      .context = context};
    return perform(api, &watch, NULL, error);
}

json_t *gw_api_wrap(const char *name, const char *holds, const json_t *content)
{
    gw_text_auto *text = gw_must(json_dumps(content, JSON_COMPACT));
    size_t size = sodium_base64_ENCODED_LEN(strlen(text), sodium_base64_VARIANT_ORIGINAL);
    gw_text_auto *encoded = sodium_bin2base64(gw_alloc(size), size, (unsigned char *)text,
                                              strlen(text), sodium_base64_VARIANT_ORIGINAL);
    return gw_must(json_pack("{ss ss s{ss s{ss}} s{ss}}", "apiVersion", "v1", "kind", "Secret",
                             "metadata", "name", name, "labels", "cellgate/holds", holds, "data",
                             "json", encoded));
}

json_t *gw_api_unwrap(const json_t *secret)
{
    const char *encoded = sb_json_text(json_object_get(secret, "data"), "json");
    size_t size = strlen(encoded);
    gw_text_auto *text = gw_alloc(size + 1);
    return sodium_base642bin((unsigned char *)text, size, encoded, size, NULL, &size, NULL,
                             sodium_base64_VARIANT_ORIGINAL) < 0
               ? NULL
               : json_loadb(text, size, JSON_ALLOW_NUL, NULL);
}
