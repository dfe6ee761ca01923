#include "gateway/client/cli/remote.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/media.h"
#include "gateway/base/memory.h"
#include "gateway/client/cli/embedded.h"
#include "gateway/client/cli/listeners.h"
#include "gateway/client/cli/transfer.h"
#include "gateway/config/config.h"

#define CONNECT_LIMIT_S 30L
#define PROBE_LIMIT_S 5
#define MAX_TOKEN_BYTES 4096

struct gw_remote {
    char *url, *host, *prefix;
    char token[MAX_TOKEN_BYTES + 1];
    bool loopback;
    unsigned port;
    gw_embedded *embedded;
};

static bool is_loopback(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == 127 || address.s_addr == INADDR_ANY;
    return !strcasecmp(host, "localhost") || !strcmp(host, "[::1]") || !strcmp(host, "[::]");
}

/* A new string, or NULL if the URL has no such part. */
static char *part_of(CURLU *url, CURLUPart which)
{
    char *part = NULL;
    char *copy = curl_url_get(url, which, &part, 0) == CURLUE_OK ? gw_copy_text(part) : NULL;
    curl_free(part);
    return copy;
}

static bool set_url(gw_remote *self, const char *text, gw_error *error)
{
    CURLU *url = gw_must(curl_url());
    bool parsed = curl_url_set(url, CURLUPART_URL, text, CURLU_GUESS_SCHEME) == CURLUE_OK;
    gw_text_auto *scheme = part_of(url, CURLUPART_SCHEME), *host = part_of(url, CURLUPART_HOST),
                 *port = part_of(url, CURLUPART_PORT), *path = part_of(url, CURLUPART_PATH);
    curl_url_cleanup(url);
    if (!parsed || !scheme || !host || !path || strpbrk(text, "?#@") ||
        (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        return gw_fail(error, 400, "invalid_url",
                       "the gateway's URL must look like " GW_REMOTE_DEFAULT_URL
                       ", with no user or query. The token goes in CELLGATE_TOKEN");
    for (size_t size = strlen(path); size > 0 && path[size - 1] == '/';)
        path[--size] = '\0';
    kp_buffer_auto whole = {0};
    kp_buffer_format(&whole, "%s://%s%s%s", scheme, host, port ? ":" : "", port ? port : "");
    free(self->host);
    free(self->prefix);
    free(self->url);
    self->host = gw_copy_text((char *)gw_must(whole.data) + strlen(scheme) + strlen("://"));
    self->prefix = gw_copy_text(path);
    kp_buffer_add_text(&whole, path);
    self->url = gw_copy_text(whole.data);
    self->loopback = is_loopback(host);
    self->port = port ? (unsigned)strtoul(port, NULL, 10) : strcmp(scheme, "https") ? 80 : 443;
    return true;
}

static bool set_token(gw_remote *self, const char *token, gw_error *error)
{
    /* A token read from a file often ends with a line break. Any other would split the header. */
    size_t size = strlen(token);
    while (size > 0 && isspace((unsigned char)token[size - 1]))
        size--;
    for (size_t i = 0; i < size; i++)
        if (i == MAX_TOKEN_BYTES || token[i] < ' ' || token[i] > '~')
            return gw_fail(error, 400, "invalid_token",
                           "a token is up to %d printable ASCII characters", MAX_TOKEN_BYTES);
    snprintf(self->token, sizeof self->token, "%.*s", (int)size, token);
    return true;
}

static bool read_kept_token(gw_remote *self, gw_error *error)
{
    gw_text_auto *state_dir = gw_config_default_state_dir();
    char path[PATH_MAX], token[MAX_TOKEN_BYTES] = "";
    snprintf(path, sizeof path, "%s/gateway/token", state_dir);
    /* The folder is the unprivileged user's, who must not have root send another file. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return true;
    bool found = read(fd, token, sizeof token - 1) > 0;
    close(fd);
    return !found || set_token(self, token, error);
}

static const char *setting(const gw_arguments *arguments, const char *flag, const char *variable)
{
    const char *value = gw_argument(arguments, flag);
    value = value ? value : getenv(variable);
    return value && *value ? value : NULL;
}

/* Jupyter Server has the same default port, and no /healthz. The probe carries no token. */
static bool gateway_answers(const gw_remote *self)
{
    gw_error error;
    const gw_call probe = {.method = "GET", .path = "/healthz", .timeout_s = PROBE_LIMIT_S};
    return gw_remote_call(self, &probe, &error);
}

/* Any user may take the port while the gateway is down. */
static bool is_own(const gw_remote *self)
{
    return self->loopback && gw_port_belongs_to(self->port, geteuid());
}

static bool embed(gw_remote *self, gw_error *error)
{
    self->embedded = gw_embedded_start(error);
    return self->embedded && set_url(self, self->embedded->url, error) &&
           set_token(self, self->embedded->token, error);
}

static bool locate(gw_remote *self, const gw_arguments *arguments, gw_remote_need need,
                   gw_error *error)
{
    const char *url = setting(arguments, "url", "CELLGATE_URL");
    const char *token = setting(arguments, "token", "CELLGATE_TOKEN");
    if (url)
        return set_url(self, url, error) && (!token || set_token(self, token, error));
    if (need == GW_REMOTE_NAMED_OR_EMBEDDED)
        return embed(self, error);
    const char *usual = getenv("CELLGATE_DEFAULT_URL");
    if (!set_url(self, usual && *usual ? usual : GW_REMOTE_DEFAULT_URL, error))
        return false;
    if (gateway_answers(self))
        return token ? set_token(self, token, error)
                     : !is_own(self) || read_kept_token(self, error);
    if (need == GW_REMOTE_OR_EMBEDDED)
        return embed(self, error);
    return gw_fail(error, 503, "unreachable",
                   "no gateway answers at %s. Start one with `cellgate serve`, or set CELLGATE_URL",
                   self->url);
}

gw_remote *gw_remote_open(const gw_arguments *arguments, gw_remote_need need, gw_error *error)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        gw_fail(error, 500, "io_error", "libcurl could not start");
        return NULL;
    }
    signal(SIGPIPE, SIG_IGN);
    gw_remote *self = gw_alloc(sizeof *self);
    if (!locate(self, arguments, need, error))
        gw_remote_destroy(&self);
    return self;
}

void gw_remote_destroy(gw_remote **remote_p)
{
    gw_remote *self = *remote_p;
    if (!self)
        return;
    gw_embedded_stop(&self->embedded);
    explicit_bzero(self->token, sizeof self->token);
    free(self->url);
    free(self->host);
    free(self->prefix);
    free(self);
    *remote_p = NULL;
    curl_global_cleanup();
}

const char *gw_remote_url(const gw_remote *remote)
{
    return remote->url;
}

const char *gw_remote_token(const gw_remote *remote)
{
    return remote->token;
}

bool gw_remote_is_embedded(const gw_remote *remote)
{
    return remote->embedded;
}

void gw_remote_add_name(kp_buffer *path, const char *name)
{
    gw_percent_write(name, "", path);
}

void gw_remote_add_path(kp_buffer *path, const char *file_path)
{
    gw_percent_write(file_path, "/", path);
}

CURL *gw_transfer_new(const gw_remote *remote, const char *path, char detail[CURL_ERROR_SIZE])
{
    CURL *transfer = gw_must(curl_easy_init());
    kp_buffer_auto url = {0};
    kp_buffer_format(&url, "%s%s", remote->url, path);
    curl_easy_setopt(transfer, CURLOPT_URL, url.data);
    /* Otherwise a ".." in a file's name would lead to another route. */
    curl_easy_setopt(transfer, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(transfer, CURLOPT_USERAGENT, "cellgate/" CELLGATE_VERSION);
    curl_easy_setopt(transfer, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_CONNECTTIMEOUT, CONNECT_LIMIT_S);
    curl_easy_setopt(transfer, CURLOPT_TCP_KEEPALIVE, 1L);
    if (remote->loopback)
        curl_easy_setopt(transfer, CURLOPT_PROXY, "");
    const char *certificates = getenv("SSL_CERT_FILE");
    if (certificates && *certificates)
        curl_easy_setopt(transfer, CURLOPT_CAINFO, certificates);
    return transfer;
}

bool gw_transfer_fail(const gw_remote *remote, CURLcode code, const char *detail, gw_error *error)
{
    const char *cause = *detail ? detail : curl_easy_strerror(code);
    if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST)
        return gw_fail(error, 503, "unreachable",
                       "cannot reach the gateway at %s: %s. Check that it runs, and CELLGATE_URL",
                       remote->url, cause);
    return gw_fail(error, 503, "unreachable", "the connection to %s failed: %s", remote->url,
                   cause);
}

gw_tunnel *gw_tunnel_open(const gw_remote *remote, gw_error *error)
{
    char detail[CURL_ERROR_SIZE] = "";
    gw_tunnel *self = gw_alloc(sizeof *self);
    self->host = gw_copy_text(remote->host);
    self->prefix = gw_copy_text(remote->prefix);
    self->transfer = gw_transfer_new(remote, "/", detail);
    curl_easy_setopt(self->transfer, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(self->transfer, CURLOPT_HTTPPROXYTUNNEL, 1L);
    CURLcode code = curl_easy_perform(self->transfer);
    if (code == CURLE_OK)
        code = curl_easy_getinfo(self->transfer, CURLINFO_ACTIVESOCKET, &self->fd);
    curl_easy_setopt(self->transfer, CURLOPT_ERRORBUFFER, NULL);
    if (code != CURLE_OK) {
        gw_transfer_fail(remote, code, detail, error);
        gw_tunnel_destroy(&self);
    }
    return self;
}

void gw_tunnel_destroy(gw_tunnel **tunnel_p)
{
    gw_tunnel *self = *tunnel_p;
    if (!self)
        return;
    curl_easy_cleanup(self->transfer);
    free(self->host);
    free(self->prefix);
    free(self);
    *tunnel_p = NULL;
}

static ssize_t outcome(CURLcode code, size_t count)
{
    return code == CURLE_OK ? (ssize_t)count : code == CURLE_AGAIN ? -EAGAIN : -ECONNRESET;
}

ssize_t gw_tunnel_send(gw_tunnel *tunnel, const void *data, size_t size)
{
    size_t count = 0;
    CURLcode code = curl_easy_send(tunnel->transfer, data, size, &count);
    return outcome(code, count);
}

ssize_t gw_tunnel_receive(gw_tunnel *tunnel, void *data, size_t size)
{
    size_t count = 0;
    CURLcode code = curl_easy_recv(tunnel->transfer, data, size, &count);
    return outcome(code, count);
}
