#include "gateway/server/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gateway/access/access.h"
#include "gateway/backend/kubernetes/cluster.h"
#include "gateway/backend/privilege.h"
#include "gateway/base/clock.h"
#include "gateway/base/loop.h"
#include "gateway/base/metrics.h"
#include "gateway/net/egress/egress.h"
#include "gateway/net/http/server.h"
#include "gateway/server/doors.h"
#include "gateway/session/core.h"
#include "gateway/session/info.h"
#include "gateway/store/audit.h"
#include "gateway/store/history.h"
#include "gateway/store/records.h"
#include "gateway/store/spare_files.h"

typedef struct {
    gw_gateway gateway;
    gw_split split;
    gw_http *http;
    gw_spare_files spare_files;
    int signals;
    gw_watch signal_watch, launcher_watch;
    bool stopping;
    gw_error error; /* Why it ends, if the status is set. */
} server;

static void stopped(void *context, const gw_error *error)
{
    (void)error;
    gw_loop_stop(((server *)context)->gateway.loop);
}

static void stop(server *self)
{
    self->stopping = true;
    if (self->http)
        gw_http_refuse(self->http);
    if (self->gateway.cluster)
        gw_cluster_stop(self->gateway.cluster);
    gw_core_stop(self->gateway.core, stopped, self);
}

static void signalled(void *context, uint32_t events)
{
    (void)events;
    server *self = context;
    struct signalfd_siginfo signal;
    if (read(self->signals, &signal, sizeof signal) <= 0)
        return;
    /* Whoever presses Ctrl-C twice does not want to wait. The launcher freezes what is left. */
    if (self->stopping && signal.ssi_signo == SIGINT)
        _exit(128 + SIGINT);
    if (self->stopping)
        return;
    gw_log(GW_LOG_INFO, "gateway.stopping", "signal", strsignal((int)signal.ssi_signo));
    stop(self);
}

/* Its keeper is gone too. Only a new start, as root, brings them back, and that finds the sandboxes
 * as they are. */
static void launcher_ended(void *context, uint32_t events)
{
    (void)events;
    server *self = context;
    gw_watch_stop(&self->launcher_watch);
    gw_fail(&self->error, 500, "launcher_failed", "the launcher has ended: start cellgate again");
    if (!self->stopping)
        stop(self);
}

static void announce(server *self)
{
    const char *url = gw_http_url(self->http);
    json_auto_t *info = gw_info_describe(&self->gateway);
    const json_t *warnings = json_object_get(info, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        gw_log(GW_LOG_WARNING, "gateway.lack", "message",
               json_string_value(json_array_get(warnings, i)));
    const char *outdated = self->split.policy.host.outdated.text;
    if (*outdated)
        gw_log(GW_LOG_WARNING, "runtime.outdated", "message", outdated);
    gw_log(GW_LOG_INFO, "gateway.listening", "url", url, "state_dir",
           self->split.policy.state.path);
    printf("cellgate is listening on %s\n", url);
    /* The operator knows a token that they chose, and a service's output is a log. */
    bool shown = !self->gateway.config->token && !getenv("JOURNAL_STREAM") && !self->split.remote;
    const char *token = shown ? gw_access_admin_token(self->gateway.access) : "$CELLGATE_TOKEN";
    if (shown)
        printf("Token: %s\n", token);
    else if (!self->gateway.config->token)
        printf("The token is in %s/gateway/token\n", self->split.policy.state.path);
    printf("Try:   curl -H \"Authorization: Bearer %s\" -d '{\"code\": \"6 * 7\"}' %s/execute\n",
           token, url);
    fflush(stdout);
}

static void started(void *context, const gw_error *error)
{
    server *self = context;
    if (error) {
        self->error = *error;
    } else {
        self->http = gw_http_start(&self->gateway, gw_doors, self->split.listener, &self->error);
        self->split.listener = -1;
    }
    gw_cluster *cluster = self->gateway.cluster;
    if (self->http && (!cluster || gw_cluster_serve(cluster, self->http, &self->error)))
        announce(self);
    else
        stop(self);
}

static bool open_parts(server *self)
{
    gw_gateway *gateway = &self->gateway;
    gw_error *error = &self->error;
    /* Before any thread starts, so that all of them inherit the mask. */
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGHUP);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    if ((self->signals = signalfd(-1, &ending, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
        !(gateway->loop = gw_loop_new()) ||
        gw_watch_start(&self->signal_watch, gateway->loop, self->signals, EPOLLIN, signalled,
                       self) ||
        (!self->split.remote && gw_watch_start(&self->launcher_watch, gateway->loop,
                                               self->split.launcher, 0, launcher_ended, self)))
        return gw_fail(error, 500, "io_error", "cannot make the event loop: %m");
    gateway->metrics = gw_metrics_new();
    return (self->split.remote ? gw_cluster_join(gateway, &self->split, self->signals, error)
                               : (gateway->records = gw_records_open(
                                      gateway, self->split.policy.state.in_use, error)) != NULL) &&
           (gateway->audit = gw_audit_open(gateway, error)) &&
           (gateway->access = gw_access_open(gateway, error)) &&
           (gateway->history = gw_history_open(gateway, error)) &&
           (gateway->egress = gw_egress_new(gateway, error));
}

static void close_parts(server *self)
{
    gw_gateway *gateway = &self->gateway;
    gw_watch_stop(&self->signal_watch);
    gw_watch_stop(&self->launcher_watch);
    gw_http_destroy(&self->http);
    if (gateway->loop)
        gw_loop_finish_work(gateway->loop);
    gw_spare_files_stop(&self->spare_files);
    gw_egress_destroy(&gateway->egress);
    gw_history_destroy(&gateway->history);
    gw_access_destroy(&gateway->access);
    gw_audit_destroy(&gateway->audit);
    gw_records_destroy(&gateway->records);
    gw_core_destroy(&gateway->core);
    gw_loop_destroy(&gateway->loop);
    gw_metrics_destroy(&gateway->metrics);
}

int gw_serve(const gw_config *config)
{
    static server self;
    gw_log_set_level(config->log_level);
    signal(SIGPIPE, SIG_IGN);
    self.gateway = (gw_gateway){.config = config, .started_unix_us = gw_unix_us()};
    if (gw_split_off_launcher(config, &self.split, &self.error) && open_parts(&self)) {
        self.gateway.core =
            gw_core_new(&self.gateway, &self.split.policy.host, self.split.launcher);
        self.split.launcher = -1;
        self.gateway.spare_files = &self.spare_files;
        gw_spare_files_start(&self.spare_files, self.gateway.loop);
        gw_core_start(self.gateway.core, started, &self);
        gw_loop_run(self.gateway.loop);
    }
    close_parts(&self);
    gw_split_end(&self.split);
    if (self.error.status)
        fprintf(stderr, "cellgate serve: %s\n", self.error.message);
    int status = self.error.status ? 1 : 0;
    if (self.gateway.cluster)
        gw_cluster_leave(self.gateway.cluster, status);
    return status;
}
