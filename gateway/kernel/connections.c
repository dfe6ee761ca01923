/* The connections to the kernel's ZeroMQ sockets, as channels of the link: making them, resuming
 * those of an earlier gateway, and counting their bytes. */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/config.h"
#include "gateway/kernel/parts.h"

/* The init keeps up to this much of each socket that we already have. */
#define ACKNOWLEDGE_BYTES ((uint64_t)64 << 10)
#define KEPT_BUFFER_BYTES ((size_t)16 << 10)
#define ADDRESS_SIZE 64

static kp_channel channel_of(const gw_kernel_socket *socket)
{
    return (kp_channel)(socket - socket->kernel->sockets);
}

static gw_socket_position *position_of(const gw_kernel_socket *socket)
{
    return &socket->kernel->position->sockets[channel_of(socket)];
}

bool gw_kernel_transmit(gw_kernel *kernel, kp_channel channel, const kp_buffer *bytes)
{
    gw_kernel_socket *socket = &kernel->sockets[channel];
    if (!socket->channel || kernel->detached)
        return true; /* It is ending, and that answers all that was sent. */
    if (bytes->status != KP_OK || sb_channel_write(socket->channel, bytes->data, bytes->size) < 0)
        return false;
    gw_socket_position *position = position_of(socket);
    position->sent += bytes->size;
    /* A position is stored, and the answer to a prompt may be a password. */
    if (channel != KP_STDIN)
        kp_buffer_add(&position->unconfirmed, kp_buffer_span(bytes));
    if (position->unconfirmed.status != KP_OK)
        kp_buffer_release(&position->unconfirmed); /* A resumption that needs them then fails. */
    return true;
}

void gw_kernel_confirm_sent(gw_kernel *kernel)
{
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        const gw_kernel_socket *socket = &kernel->sockets[i];
        if (!socket->channel || !socket->ready)
            continue;
        kp_buffer *unconfirmed = &position_of(socket)->unconfirmed;
        size_t queued = sb_channel_queued(socket->channel);
        if (!queued && unconfirmed->capacity > KEPT_BUFFER_BYTES)
            kp_buffer_release(unconfirmed);
        else if (queued <= unconfirmed->size / 2) /* So that no byte is moved often. */
            kp_buffer_drop(unconfirmed, unconfirmed->size - queued);
    }
}

/* Byte by byte, to learn where the handshake ends. */
static kp_status read_handshake(gw_kernel_socket *socket, kp_span *input)
{
    kp_status status = KP_AGAIN;
    while (input->size && status == KP_AGAIN && !kp_zmtp_reader_ready(socket->reader)) {
        kp_span byte = {input->data++, 1};
        input->size--;
        status = kp_zmtp_read(socket->reader, &byte, &(kp_zmtp_message){0});
        position_of(socket)->received = socket->arrived - input->size;
    }
    return status;
}

static kp_status read_messages(gw_kernel_socket *socket, kp_span input)
{
    gw_kernel *self = socket->kernel;
    kp_status status = read_handshake(socket, &input);
    if (status != KP_AGAIN)
        return status;
    kp_zmtp_message message;
    while (gw_kernel_is_alive(self) && !self->detached &&
           (status = kp_zmtp_read(socket->reader, &input, &message)) == KP_OK) {
        position_of(socket)->received = socket->arrived - input.size;
        gw_kernel_take(self, channel_of(socket), &message);
    }
    return status == KP_OK ? KP_AGAIN : status;
}

static void receive(void *context, const char *data, size_t size, bool is_stderr)
{
    (void)is_stderr;
    gw_kernel_socket *socket = context;
    gw_kernel *self = socket->kernel;
    if (!gw_kernel_is_alive(self) || self->detached)
        return;
    socket->arrived += size;
    kp_status status = read_messages(socket, (kp_span){data, size});
    if (status != KP_AGAIN)
        gw_kernel_report_dead(self, "the kernel broke the ZeroMQ protocol: %s",
                              kp_status_text(status));
    if (!gw_kernel_is_alive(self) || self->detached)
        return;
    uint64_t received = position_of(socket)->received;
    if (received - socket->acknowledged >= ACKNOWLEDGE_BYTES)
        sb_channel_acknowledge(socket->channel, socket->acknowledged = received);
    kp_buffer_auto due = {0};
    kp_zmtp_write_due(socket->reader, &due);
    if (due.size && !gw_kernel_transmit(self, channel_of(socket), &due)) {
        gw_kernel_die(self, "the kernel does not read its messages");
    } else if (!socket->ready && kp_zmtp_reader_ready(socket->reader)) {
        socket->ready = true;
        gw_kernel_greeted(self);
    }
}

static void closed(void *context, int result, const char *text, size_t size)
{
    (void)result, (void)text, (void)size;
    gw_kernel_socket *socket = context;
    socket->channel = NULL;
    /* The init's report of its exit, which says more, should follow. */
    if (gw_kernel_is_alive(socket->kernel))
        gw_kernel_expect_exit(socket->kernel);
}

static const sb_channel_handlers handlers = {.data = receive, .closed = closed};

static gw_kernel_socket *reset_socket(gw_kernel *kernel, int index, char address[ADDRESS_SIZE])
{
    gw_kernel_socket *socket = &kernel->sockets[index];
    size_t limit = (size_t)kernel->kernels->gateway->config->max_message_mb << 20;
    sb_channel_close(&socket->channel);
    kp_zmtp_reader_destroy(&socket->reader);
    uint64_t received = kernel->position->sockets[index].received;
    *socket = (gw_kernel_socket){.kernel = kernel,
                                 .reader = gw_must(kp_zmtp_reader_new(limit)),
                                 .arrived = received,
                                 .acknowledged = received};
    if (json_is_true(json_object_get(kernel->imprint, "tcp")))
        snprintf(address, ADDRESS_SIZE, "%d", GW_KERNEL_TCP_PORT + index);
    else
        snprintf(address, ADDRESS_SIZE, GW_KERNEL_IPC "-%d", 1 + index);
    return socket;
}

static void connect_anew(gw_kernel *kernel)
{
    /* Prompts go to the identity that asked on shell. A restored kernel may remember older ones. */
    char identity[KP_UUID_SIZE], address[ADDRESS_SIZE];
    kp_uuid_make(identity);
    gw_position_destroy(&kernel->position);
    kernel->position = gw_position_new(NULL);
    memcpy(kernel->position->nonce, sb_link_nonce(kernel->link), SB_NONCE_BYTES);
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        gw_kernel_socket *socket = reset_socket(kernel, i, address);
        socket->channel = sb_channel_open(kernel->link, SB_SERVICE_CONNECT, address,
                                          strlen(address) + 1, &handlers, socket);
        kp_buffer_auto opening = {0};
        kp_zmtp_write_opening(&opening, i == KP_IOPUB ? KP_ZMTP_SUB : KP_ZMTP_DEALER,
                              kp_span_of(i == KP_IOPUB ? "" : identity));
        if (!socket->channel || !gw_kernel_transmit(kernel, (kp_channel)i, &opening))
            gw_kernel_die(kernel, "the gateway is out of memory");
    }
}

/* `counts` has, for each socket, the bytes that the init got. `lacking` gets how many it did not.
 */
static gw_continuity compare_counts(const gw_position *position, kp_span counts, size_t lacking[])
{
    char text[GW_KERNEL_SOCKETS * 24], *next = text;
    snprintf(text, sizeof text, "%.*s", (int)counts.size, counts.data);
    gw_continuity found = GW_RESUMED;
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        const gw_socket_position *socket = &position->sockets[i];
        uint64_t got = strtoull(next, &next, 10);
        if (got > socket->sent)
            return GW_OUTDATED;
        lacking[i] = socket->sent - got;
        found = lacking[i] > socket->unconfirmed.size ? GW_RECONNECTED : found;
    }
    return found;
}

static void resumed(gw_kernel *self, int result, kp_span counts)
{
    if (!gw_kernel_is_alive(self))
        return;
    size_t lacking[GW_KERNEL_SOCKETS] = {0};
    if (result == 0)
        self->continuity = compare_counts(self->position, counts, lacking);
    if (self->continuity != GW_RESUMED) {
        connect_anew(self);
        return;
    }
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        gw_kernel_socket *socket = &self->sockets[i];
        kp_span rest = kp_buffer_span(&position_of(socket)->unconfirmed);
        socket->ready = true;
        if (!socket->channel ||
            sb_channel_write(socket->channel, rest.data + rest.size - lacking[i], lacking[i]) < 0)
            gw_kernel_die(self, "the gateway is out of memory");
    }
    if (gw_kernel_is_alive(self))
        gw_kernel_report_ready(self);
}

static void resume(gw_kernel *kernel)
{
    char word[ADDRESS_SIZE];
    kp_buffer_auto words = {0};
    kp_buffer_auto opening = {0};
    sodium_bin2hex(word, sizeof word, (unsigned char *)kernel->position->nonce, SB_NONCE_BYTES);
    gw_words_add(&words, word);
    kp_zmtp_write_opening(&opening, KP_ZMTP_DEALER, KP_SPAN(""));
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++) {
        gw_kernel_socket *socket = reset_socket(kernel, i, word);
        socket->channel = gw_must(sb_channel_reserve(kernel->link, &handlers, socket));
        /* The handshake is long over, so the reader is given one of our own. */
        kp_span handshake = kp_buffer_span(&opening);
        (void)kp_zmtp_read(socket->reader, &handshake, &(kp_zmtp_message){0});
        gw_words_add(&words, word);
        kp_buffer_format(&words, "%u", sb_channel_id(socket->channel));
        gw_words_add(&words, "");
        kp_buffer_format(&words, "%llu", (unsigned long long)socket->arrived);
        gw_words_add(&words, "");
    }
    gw_kernel_call(kernel, SB_SERVICE_RESUME, kp_buffer_span(&words), resumed);
}

void gw_kernel_connect(gw_kernel *kernel)
{
    if (kernel->position)
        resume(kernel);
    else
        connect_anew(kernel);
}

bool gw_kernel_is_connected(const gw_kernel *kernel)
{
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++)
        if (!kernel->sockets[i].ready)
            return false;
    return true;
}

gw_position *gw_kernel_position(const gw_kernel *kernel)
{
    return gw_kernel_is_connected(kernel) ? kernel->position : NULL;
}

gw_continuity gw_kernel_continuity(const gw_kernel *kernel)
{
    return kernel->continuity;
}

void gw_kernel_detach(gw_kernel *kernel)
{
    kernel->detached = true;
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++)
        if (kernel->sockets[i].channel)
            sb_channel_hold(kernel->sockets[i].channel, true);
}

void gw_kernel_disconnect(gw_kernel *kernel)
{
    gw_timer_stop(&kernel->probe.again);
    for (int i = 0; i < GW_KERNEL_SOCKETS; i++)
        kp_zmtp_reader_destroy(&kernel->sockets[i].reader);
    gw_position_destroy(&kernel->position);
    kp_signer_destroy(&kernel->signer);
    kp_signer_destroy(&kernel->old_signer);
}
