/* Connections between replicas. One that does not lead opens a sealed connection to the leader for
 * each client, and says the client's address. After the leader's answer the client's bytes pass as
 * they came, so TLS goes from the client to the leader. */
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>

#include "gateway/backend/kubernetes/parts.h"

/* No volume has this id. */
#define KEY_NAME "replicas"
/* A client waits this long for a leader, which is well above a take-over. */
#define PATIENCE_MS 60000
#define TRY_LIMIT_MS 2000
#define RETRY_MS 100
#define MAX_HANDSHAKES 1024
#define CHUNK_BYTES 32768

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

/* A client's connection to the leader. */
typedef struct uplink {
    LIST_ENTRY(uplink) link;
    int fd;
} uplink;

struct gw_replicas {
    gw_cluster *cluster;
    sb_key key;
    int listener;
    atomic_long forwarded, handshakes;
    int arrivals[2]; /* A pipe of `visit`s, for the loop. */
    gw_watch watch;
    gw_http *http;

    pthread_mutex_t lock; /* Guards the rest. */
    gw_leader leader;
    uint64_t term; /* Counts the leaders. */
    LIST_HEAD(, uplink) uplinks;
};

typedef struct {
    gw_replicas *owner;
    int fd;
    address client;
} visit;

gw_replicas *gw_replicas_new(gw_cluster *cluster, gw_error *error)
{
    const gw_config *config = cluster->config;
    int listener = sb_tcp_listen(config->replica_address, (uint16_t)config->replica_port);
    if (listener < 0) {
        gw_fail(error, 500, "cannot_listen", "Cannot listen for replicas on %s, port %d: %s.",
                config->replica_address, (int)config->replica_port, strerror(-listener));
        return NULL;
    }
    gw_replicas *self = gw_alloc(sizeof *self);
    self->cluster = cluster;
    self->listener = listener;
    sb_key_derive(cluster->master, KEY_NAME, &self->key);
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

/* What has arrived can still be read, so the last answers of an orderly stop reach their clients.
 */
void gw_replicas_follow(gw_replicas *replicas, gw_leader leader)
{
    pthread_mutex_lock(&replicas->lock);
    replicas->leader = leader;
    replicas->term++;
    const uplink *each;
    LIST_FOREACH (each, &replicas->uplinks, link)
        shutdown(each->fd, SHUT_RDWR);
    pthread_mutex_unlock(&replicas->lock);
}

/* `serve` counts the connection off again. */
static void admit(gw_replicas *self, int listener, atomic_long *count, long most,
                  void (*serve)(void *))
{
    visit *next = gw_alloc(sizeof *next);
    socklen_t size = sizeof next->client;
    next->owner = self;
    next->fd = accept4(listener, &next->client.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (next->fd < 0 && errno != EAGAIN)
        usleep(RETRY_MS * 1000);
    if (++*count <= most && next->fd >= 0 && sb_thread_start(serve, next) == 0)
        return;
    --*count;
    if (next->fd >= 0)
        close(next->fd);
    free(next);
}

/* On success, `out` is in the list. */
static bool try_leader(const visit *client, uplink *out)
{
    gw_replicas *self = client->owner;
    pthread_mutex_lock(&self->lock);
    gw_leader leader = self->leader;
    uint64_t term = self->term;
    pthread_mutex_unlock(&self->lock);
    sb_sealed_auto link = {.fd = sb_tcp_connect(leader.address, leader.port, TRY_LIMIT_MS)};
    link.deadline_ms = sb_now_ms() + TRY_LIMIT_MS;
    char taken;
    if (link.fd < 0 || sb_sealed_call(&link, &self->key) < 0 ||
        sb_sealed_send(&link, &client->client, sizeof client->client) < 0 ||
        sb_sealed_receive(&link, &taken, sizeof taken) < 0)
        return false;
    pthread_mutex_lock(&self->lock);
    bool still_leads = term == self->term;
    if (still_leads) {
        out->fd = link.fd;
        link.fd = -1;
        LIST_INSERT_HEAD(&self->uplinks, out, link);
    }
    pthread_mutex_unlock(&self->lock);
    return still_leads;
}

typedef struct {
    size_t start, end;
    bool ended;
    char bytes[CHUNK_BYTES];
} lane;

static bool advance(lane *self, const struct pollfd *from, int to)
{
    if (from->revents & from->events & POLLIN) {
        ssize_t got = read(from->fd, self->bytes, sizeof self->bytes);
        if (got < 0)
            return errno == EAGAIN;
        self->start = 0;
        self->end = (size_t)got;
        if ((self->ended = got == 0))
            shutdown(to, SHUT_WR);
    }
    ssize_t sent =
        self->start < self->end ? write(to, self->bytes + self->start, self->end - self->start) : 0;
    self->start += sent < 0 ? 0 : (size_t)sent;
    return sent >= 0 || errno == EAGAIN;
}

/* The leader applies every time limit. Once it has closed, the client gets a moment to read. */
static void splice_both(const int ends[2])
{
    lane lanes[2];
    memset(&lanes[0], 0, offsetof(lane, bytes));
    memset(&lanes[1], 0, offsetof(lane, bytes));
    while (!lanes[0].ended || !lanes[1].ended) {
        struct pollfd fds[2];
        for (int i = 0; i < 2; i++) {
            bool reads = !lanes[i].ended && lanes[i].start == lanes[i].end;
            bool writes = lanes[!i].start < lanes[!i].end;
            fds[i] = (struct pollfd){reads || writes ? ends[i] : -1,
                                     (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)), 0};
        }
        if (poll(fds, 2, lanes[1].ended ? TRY_LIMIT_MS : -1) <= 0 ||
            !advance(&lanes[1], &fds[1], ends[0]) || !advance(&lanes[0], &fds[0], ends[1]))
            return;
    }
}

static bool has_left(int client, int wait_ms)
{
    struct pollfd state = {client, POLLRDHUP, 0};
    char first;
    if (poll(&state, 1, wait_ms) <= 0)
        return false;
    if (recv(client, &first, 1, MSG_PEEK) <= 0)
        return true;
    usleep((useconds_t)wait_ms * 1000); /* It has only finished sending. */
    return false;
}

static void forward(void *context)
{
    visit *client = context;
    int64_t deadline_ms = sb_now_ms() + PATIENCE_MS;
    uplink leader = {.fd = -1};
    while (!try_leader(client, &leader) && sb_now_ms() < deadline_ms &&
           !has_left(client->fd, RETRY_MS))
        continue;
    if (leader.fd >= 0) {
        splice_both((int[]){client->fd, leader.fd});
        pthread_mutex_lock(&client->owner->lock);
        LIST_REMOVE(&leader, link);
        pthread_mutex_unlock(&client->owner->lock);
        close(leader.fd);
    }
    close(client->fd);
    client->owner->forwarded--;
    free(client);
}

void gw_replicas_forward(gw_replicas *replicas, int listener)
{
    /* Above the leader's own cap, so that it is the one to make room, or to say 503. */
    admit(replicas, listener, &replicas->forwarded,
          2 * replicas->cluster->config->max_connections + MAX_HANDSHAKES, forward);
}

static void greet(void *context)
{
    visit *next = context;
    gw_replicas *self = next->owner;
    sb_sealed_auto link = {.fd = next->fd, .deadline_ms = sb_now_ms() + TRY_LIMIT_MS};
    if (sb_sealed_answer(&link, &self->key.lock) == 0 &&
        sb_sealed_receive(&link, &next->client, sizeof next->client) == 0 &&
        !self->cluster->stopping && sb_sealed_send(&link, "", 1) == 0 &&
        write(self->arrivals[1], next, sizeof *next) == sizeof *next)
        link.fd = -1;
    self->handshakes--;
    free(next);
}

static void listen_for_replicas(void *context)
{
    gw_replicas *self = context;
    for (;;)
        if (poll(&(struct pollfd){self->listener, POLLIN, 0}, 1, -1) > 0)
            admit(self, self->listener, &self->handshakes, MAX_HANDSHAKES, greet);
}

static void adopt(void *context, uint32_t events)
{
    (void)events;
    gw_replicas *self = context;
    visit next;
    if (read(self->arrivals[0], &next, sizeof next) == sizeof next)
        gw_http_adopt(self->http, next.fd, &next.client.any,
                      next.client.any.sa_family == AF_INET ? sizeof next.client.v4
                                                           : sizeof next.client.v6);
}

int gw_replicas_serve(gw_replicas *replicas, gw_http *http)
{
    replicas->http = http;
    if (pipe2(replicas->arrivals, O_CLOEXEC) < 0)
        return -errno;
    int result = gw_watch_start(&replicas->watch, replicas->cluster->gateway->loop,
                                replicas->arrivals[0], EPOLLIN, adopt, replicas);
    return result < 0 ? result : sb_thread_start(listen_for_replicas, replicas);
}

void gw_replicas_stop(gw_replicas *replicas)
{
    gw_watch_stop(&replicas->watch);
}
