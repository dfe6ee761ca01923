#include "gateway/net/zeromq/peers.h"

#include "gateway/base/memory.h"
#include "gateway/net/zeromq/outbound.h"
#include "gateway/net/zeromq/sockets.h"
#include "gateway/net/zeromq/subscriptions.h"

#define READ_BYTES ((size_t)64 << 10)
/* Past this, the one that was admitted first must ask or sign again. */
#define MAX_PRINCIPALS 64
/* Of all ports together. A new one replaces an old one, so idle ones cannot keep a client out. */
#define MAX_CANDIDATES 128
#define MAX_CANDIDATE_BYTES ((size_t)256 << 10)
/* Of a heartbeat or a subscription. */
#define MAX_UNSIGNED_BYTES 8192
/* The unfinished messages of all peers may be as large as this many largest ones. */
#define MAX_UNFINISHED_MESSAGES 4

typedef struct gw_peer {
    gw_peers *owner;
    LIST_ENTRY(gw_peer) link, candidate_link;
    gw_principal principal;
    bool admitted;
    kp_channel channel;
    int fd;
    kp_zmtp_reader *reader;
    size_t unfinished_bytes;
    char made_identity[KP_UUID_SIZE]; /* For a client that names none. */
    void *bound;
    void *queue; /* Its own end of `bound`, once it is admitted and has greeted. */
    gw_subscriptions subscriptions;
    gw_outbound outbound;
    gw_watch watch, queue_watch;
} peer;

struct gw_peers {
    gw_peers_plan plan;
    gw_peer_totals own_totals, *totals;
    LIST_HEAD(, gw_peer) all;
    size_t admitted, unfinished_bytes;
    gw_principal principals[MAX_PRINCIPALS];
    size_t next_principal;
};

static void leave_candidates(peer *self)
{
    LIST_REMOVE(self, candidate_link);
    self->owner->totals->candidate_count--;
}

static void close_peer(peer *self)
{
    gw_peers *owner = self->owner;
    LIST_REMOVE(self, link);
    if (self->admitted) {
        owner->admitted--;
        owner->totals->admitted--;
        owner->unfinished_bytes -= self->unfinished_bytes;
    } else {
        leave_candidates(self);
    }
    gw_watch_stop(&self->watch);
    gw_watch_stop(&self->queue_watch);
    if (self->queue)
        zmq_close(self->queue);
    close(self->fd);
    kp_zmtp_reader_destroy(&self->reader);
    gw_subscriptions_release(&self->subscriptions);
    gw_outbound_release(&self->outbound);
    free(self);
}

/* Returns false. */
static bool refuse(const gw_peers *peers, const char *reason)
{
    peers->plan.handlers->dropped(peers->plan.context, reason);
    return false;
}

static bool is_admitted(const gw_peers *peers, gw_principal principal)
{
    if (principal.kind == GW_PRINCIPAL_USER && !peers->plan.admit_local_signers)
        return principal.user == geteuid() || principal.user == 0;
    for (size_t i = 0; i < MAX_PRINCIPALS; i++)
        if (gw_principal_equals(peers->principals[i], principal))
            return true;
    return false;
}

/* A candidate that cannot sign on its channel is greeted, but not read until its principal is
 * admitted. Closing it would not do: a client would send its first cell before it had connected
 * again, and miss the output. */
static bool is_waiting(const peer *self)
{
    return !self->admitted && self->channel != KP_SHELL && self->channel != KP_CONTROL &&
           !is_admitted(self->owner, self->principal);
}

static void watch_socket(peer *self)
{
    gw_watch_change(&self->watch, (uint32_t)(is_waiting(self) ? EPOLLRDHUP : EPOLLIN) |
                                      (self->outbound.bytes.size ? (uint32_t)EPOLLOUT : 0));
}

void gw_peers_admit(gw_peers *peers, gw_principal principal)
{
    if (principal.kind == GW_PRINCIPAL_UNKNOWN || is_admitted(peers, principal))
        return;
    peers->principals[peers->next_principal++ % MAX_PRINCIPALS] = principal;
    peer *each;
    LIST_FOREACH (each, &peers->all, link)
        if (!each->admitted)
            watch_socket(each);
}

static bool admit_peer(peer *self)
{
    gw_peers *owner = self->owner;
    if (owner->admitted >= (size_t)GW_MAX_PEERS || owner->totals->admitted >= GW_MAX_TOTAL_PEERS)
        return refuse(owner, "too_many_clients");
    leave_candidates(self);
    self->admitted = true;
    owner->admitted++;
    owner->totals->admitted++;
    return true;
}

static kp_span identity_of(const peer *self)
{
    kp_span named = kp_zmtp_reader_identity(self->reader);
    return named.size ? named : kp_span_of(self->made_identity);
}

static size_t message_limit(const peer *self)
{
    if (self->channel == KP_IOPUB || self->channel == KP_HEARTBEAT)
        return MAX_UNSIGNED_BYTES;
    size_t limit = self->owner->plan.max_message_bytes;
    return self->admitted || limit < MAX_CANDIDATE_BYTES ? limit : MAX_CANDIDATE_BYTES;
}

/* From here on, false means that the peer is to be closed. */
static bool send_output(peer *self)
{
    if (gw_outbound_has_room(&self->outbound))
        kp_zmtp_write_due(self->reader, &self->outbound.bytes);
    if (gw_outbound_send(&self->outbound, self->queue, self->fd) < 0)
        return false;
    watch_socket(self);
    /* While the socket is full the queue is not read, so its descriptor would stay ready. */
    if (self->queue)
        gw_watch_change(&self->queue_watch, self->outbound.bytes.size ? 0 : EPOLLIN);
    return true;
}

static void on_queue_ready(void *context, uint32_t events)
{
    (void)events;
    if (!send_output(context))
        close_peer(context);
}

static bool open_queue_if_due(peer *self)
{
    const gw_peers_plan *plan = &self->owner->plan;
    if (self->queue || !self->bound || !self->admitted || !kp_zmtp_reader_ready(self->reader))
        return true;
    void *queue = gw_zeromq_connect(plan->zeromq, self->channel, self->bound, identity_of(self));
    if (!queue)
        return refuse(self->owner, "too_many_clients");
    self->queue = queue;
    plan->handlers->changed(plan->context, self->channel);
    return gw_watch_start(&self->queue_watch, plan->loop, gw_zeromq_get(queue, ZMQ_FD), EPOLLIN,
                          on_queue_ready, self) == 0;
}

static bool take_message(peer *self, const kp_zmtp_message *raw)
{
    const gw_peers_plan *plan = &self->owner->plan;
    if (self->channel == KP_HEARTBEAT) {
        /* A lost echo is what a heartbeat is for. */
        if (gw_outbound_has_room(&self->outbound))
            kp_zmtp_write_message(&self->outbound.bytes, raw->frames, raw->count);
        return true;
    }
    if (self->channel == KP_IOPUB) {
        if (!gw_subscriptions_apply(&self->subscriptions, raw->frames[0], self->queue))
            return refuse(self->owner, "too_many_subscriptions");
        plan->handlers->changed(plan->context, KP_IOPUB);
        return true;
    }
    bool is_signed = plan->handlers->request(plan->context, self->channel, identity_of(self), raw);
    if (self->admitted || !is_signed)
        return self->admitted;
    gw_peers_admit(self->owner, self->principal);
    return admit_peer(self);
}

/* Small messages always pass, so that large ones cannot keep an interrupt out. */
static bool count_unfinished(peer *self)
{
    gw_peers *owner = self->owner;
    if (!self->admitted)
        return true;
    owner->unfinished_bytes -= self->unfinished_bytes;
    self->unfinished_bytes = kp_zmtp_reader_size(self->reader);
    owner->unfinished_bytes += self->unfinished_bytes;
    return self->unfinished_bytes <= READ_BYTES ||
           owner->unfinished_bytes <= MAX_UNFINISHED_MESSAGES * owner->plan.max_message_bytes ||
           refuse(owner, "too_large");
}

static bool take_input(peer *self)
{
    if (is_waiting(self))
        return refuse(self->owner, "not_admitted"); /* It has hung up. */
    char bytes[READ_BYTES];
    ssize_t size = recv(self->fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        return size < 0 && errno == EAGAIN;
    /* Its principal may have been admitted on another socket meanwhile. */
    if (!self->admitted && is_admitted(self->owner, self->principal) && !admit_peer(self))
        return false;
    for (kp_span input = {bytes, (size_t)size};;) {
        kp_zmtp_message raw;
        kp_status status = kp_zmtp_read(self->reader, &input, &raw);
        if (status == KP_TOO_LARGE || kp_zmtp_reader_size(self->reader) > message_limit(self))
            return refuse(self->owner, "too_large");
        if (status && status != KP_AGAIN)
            return refuse(self->owner, "malformed");
        if (!open_queue_if_due(self))
            return false;
        if (status == KP_AGAIN)
            return count_unfinished(self);
        if (!take_message(self, &raw))
            return false;
    }
}

static void on_ready(void *context, uint32_t events)
{
    peer *self = context;
    const gw_peers_plan *plan = &self->owner->plan;
    plan->handlers->begin_turn(plan->context);
    bool stays = (events == EPOLLOUT || take_input(self)) && send_output(self);
    if (plan->handlers->end_turn(plan->context) && !stays)
        close_peer(self);
}

static bool may_be_candidate(const gw_peers *peers, gw_principal principal)
{
    return principal.kind == GW_PRINCIPAL_ADDRESS ||
           (principal.kind == GW_PRINCIPAL_USER && peers->plan.admit_local_signers);
}

/* Closes the oldest of the principal that has the most, so that none can push the others out. */
static void close_one_candidate(const gw_peer_totals *totals)
{
    peer *each, *other, *chosen = NULL;
    size_t most = 0;
    LIST_FOREACH (each, &totals->candidates, candidate_link) {
        size_t count = 0;
        LIST_FOREACH (other, &totals->candidates, candidate_link)
            count += gw_principal_equals(each->principal, other->principal);
        if (count >= most) {
            most = count;
            chosen = each;
        }
    }
    close_peer(gw_must(chosen));
}

static bool greet(peer *self)
{
    const gw_peers_plan *plan = &self->owner->plan;
    kp_zmtp_write_opening(&self->outbound.bytes,
                          self->channel == KP_IOPUB ? KP_ZMTP_XPUB : KP_ZMTP_ROUTER, KP_SPAN(""));
    return gw_watch_start(&self->watch, plan->loop, self->fd, EPOLLIN, on_ready, self) == 0 &&
           send_output(self);
}

void gw_peers_add(gw_peers *peers, int fd, kp_channel channel, void *bound)
{
    gw_principal principal = gw_principal_of_peer(fd);
    bool admitted = is_admitted(peers, principal);
    if (!admitted && !may_be_candidate(peers, principal)) {
        refuse(peers, "not_admitted");
        close(fd);
        return;
    }
    if (!admitted && peers->totals->candidate_count >= MAX_CANDIDATES)
        close_one_candidate(peers->totals);
    peer *self = gw_alloc(sizeof *self);
    *self = (peer){.owner = peers,
                   .principal = principal,
                   .channel = channel,
                   .fd = fd,
                   .reader = gw_must(kp_zmtp_reader_new(peers->plan.max_message_bytes)),
                   .bound = bound};
    kp_uuid_make(self->made_identity);
    LIST_INSERT_HEAD(&peers->all, self, link);
    LIST_INSERT_HEAD(&peers->totals->candidates, self, candidate_link);
    peers->totals->candidate_count++;
    if ((admitted && !admit_peer(self)) || !greet(self))
        close_peer(self);
}

bool gw_peers_flush(gw_peers *peers)
{
    bool wrote = false;
    peer *each;
    LIST_FOREACH (each, &peers->all, link)
        wrote |= gw_outbound_send(&each->outbound, each->queue, each->fd) > 0;
    return wrote;
}

gw_peers *gw_peers_new(const gw_peers_plan *plan)
{
    gw_peers *peers = gw_alloc(sizeof *peers);
    peers->plan = *plan;
    peers->totals = plan->shared_totals ? plan->shared_totals : &peers->own_totals;
    return peers;
}

void gw_peers_destroy(gw_peers **peers_p)
{
    gw_peers *peers = *peers_p;
    if (!peers)
        return;
    for (peer *each = LIST_FIRST(&peers->all), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        close_peer(each);
    }
    free(peers);
    *peers_p = NULL;
}
