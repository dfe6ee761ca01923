#include "sandbox/pod/sealed.h"

#include <errno.h>
#include <poll.h>
#include <sodium.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sandbox/pod/tcp.h"

#define GREETING "cellgate sealed 1\n"
#define SIZE_BYTES 2
#define OVERHEAD (SIZE_BYTES + crypto_aead_chacha20poly1305_ietf_ABYTES)
#define RECORD_BYTES (SB_SEALED_MAX_RECORD + OVERHEAD)
#define FAREWELL_LIMIT_MS 1000

typedef unsigned char key_bytes[SB_SEALED_KEY_BYTES];

/* All that the keys depend on. The first two members are the caller's message. */
typedef struct {
    char greeting[sizeof GREETING - 1];
    key_bytes caller, listener, gateway, fresh_secret, gateway_secret;
} transcript;

#define CALL_BYTES offsetof(transcript, listener)

static void derive(const key_bytes master, char purpose, const char *name, key_bytes out)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, master, SB_SEALED_KEY_BYTES, SB_SEALED_KEY_BYTES);
    crypto_generichash_update(&state, (unsigned char *)&purpose, 1);
    crypto_generichash_update(&state, (const unsigned char *)name, strlen(name));
    crypto_generichash_final(&state, out, SB_SEALED_KEY_BYTES);
    sodium_memzero(&state, sizeof state);
}

void sb_key_derive(const unsigned char master[SB_SEALED_KEY_BYTES], const char *name, sb_key *out)
{
    derive(master, 's', name, out->lock.secret);
    derive(master, 'p', name, out->private_key);
    crypto_scalarmult_base(out->lock.gateway, out->private_key);
}

static void conclude(transcript *all, const sb_lock *lock, sb_sealed_direction *from_caller,
                     sb_sealed_direction *from_listener)
{
    key_bytes keys[2];
    memcpy(all->gateway, lock->gateway, sizeof all->gateway);
    crypto_generichash((unsigned char *)keys, sizeof keys, (unsigned char *)all, sizeof *all,
                       lock->secret, sizeof lock->secret);
    memcpy(from_caller->key, keys[0], sizeof keys[0]);
    memcpy(from_listener->key, keys[1], sizeof keys[1]);
    from_caller->count = from_listener->count = 0;
    sodium_memzero(keys, sizeof keys);
    sodium_memzero(all, sizeof *all);
}

int sb_sealed_call(sb_sealed *sealed, const sb_key *key)
{
    transcript all = {0};
    key_bytes fresh;
    memcpy(all.greeting, GREETING, sizeof all.greeting);
    crypto_box_keypair(all.caller, fresh);
    int result = sb_tcp_send(sealed->fd, &all, CALL_BYTES, sealed->deadline_ms);
    if (result == 0)
        result = sb_tcp_receive(sealed->fd, all.listener, sizeof all.listener, sealed->deadline_ms);
    if (result == 0 && (crypto_scalarmult(all.fresh_secret, fresh, all.listener) < 0 ||
                        crypto_scalarmult(all.gateway_secret, key->private_key, all.listener) < 0))
        result = -EBADMSG;
    sodium_memzero(fresh, sizeof fresh);
    conclude(&all, &key->lock, &sealed->out, &sealed->in);
    return result;
}

int sb_sealed_answer(sb_sealed *sealed, const sb_lock *lock)
{
    transcript all = {0};
    key_bytes fresh;
    int result = sb_tcp_receive(sealed->fd, &all, CALL_BYTES, sealed->deadline_ms);
    if (result < 0)
        return result;
    if (memcmp(all.greeting, GREETING, sizeof all.greeting) != 0)
        return -EBADMSG;
    crypto_box_keypair(all.listener, fresh);
    if (crypto_scalarmult(all.fresh_secret, fresh, all.caller) < 0 ||
        crypto_scalarmult(all.gateway_secret, fresh, lock->gateway) < 0)
        result = -EBADMSG;
    else
        result = sb_tcp_send(sealed->fd, all.listener, sizeof all.listener, sealed->deadline_ms);
    sodium_memzero(fresh, sizeof fresh);
    conclude(&all, lock, &sealed->in, &sealed->out);
    return result;
}

void sb_sealed_close(sb_sealed *sealed)
{
    if (sealed->fd >= 0)
        close(sealed->fd);
    sodium_memzero(sealed, sizeof *sealed);
    sealed->fd = -1;
}

typedef struct {
    unsigned char bytes[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];
} nonce;

static nonce next_nonce(sb_sealed_direction *direction)
{
    nonce next = {0};
    for (size_t i = 0; i < sizeof direction->count; i++)
        next.bytes[i] = (unsigned char)(direction->count >> (8 * i));
    direction->count++;
    return next;
}

static size_t size_of(const unsigned char *record)
{
    return record[0] | (size_t)record[1] << 8;
}

/* Both work in place, on the bytes that follow the size. */
static size_t seal(sb_sealed *sealed, unsigned char *record, size_t size)
{
    record[0] = (unsigned char)size;
    record[1] = (unsigned char)(size >> 8);
    unsigned char *text = record + SIZE_BYTES;
    crypto_aead_chacha20poly1305_ietf_encrypt(text, NULL, text, size, record, SIZE_BYTES, NULL,
                                              next_nonce(&sealed->out).bytes, sealed->out.key);
    return size + OVERHEAD;
}

static bool unseal(sb_sealed *sealed, unsigned char *record)
{
    unsigned char *text = record + SIZE_BYTES;
    return crypto_aead_chacha20poly1305_ietf_decrypt(
               text, NULL, NULL, text, size_of(record) + OVERHEAD - SIZE_BYTES, record, SIZE_BYTES,
               next_nonce(&sealed->in).bytes, sealed->in.key) == 0;
}

static size_t next_part(size_t left)
{
    return left < SB_SEALED_MAX_RECORD ? left : SB_SEALED_MAX_RECORD;
}

int sb_sealed_send(sb_sealed *sealed, const void *data, size_t size)
{
    unsigned char record[RECORD_BYTES];
    int result = 0;
    for (size_t done = 0, part; result == 0 && (part = next_part(size - done)); done += part) {
        memcpy(record + SIZE_BYTES, (const char *)data + done, part);
        result = sb_tcp_send(sealed->fd, record, seal(sealed, record, part), sealed->deadline_ms);
    }
    return result;
}

int sb_sealed_receive(sb_sealed *sealed, void *data, size_t size)
{
    unsigned char record[RECORD_BYTES];
    for (size_t done = 0, part; (part = next_part(size - done)); done += part) {
        int result = sb_tcp_receive(sealed->fd, record, part + OVERHEAD, sealed->deadline_ms);
        if (result < 0)
            return result;
        if (size_of(record) != part || !unseal(sealed, record))
            return -EBADMSG;
        memcpy((char *)data + done, record + SIZE_BYTES, part);
    }
    return 0;
}

/* One record on its way. The bytes from `start` to `end` wait to be written. */
typedef struct {
    size_t gathered, start, end;
    bool ended;
    unsigned char record[RECORD_BYTES];
} lane;

static int pass_on(lane *self, int fd)
{
    ssize_t sent = self->start < self->end
                       ? write(fd, self->record + self->start, self->end - self->start)
                       : 0;
    if (sent < 0)
        return errno == EAGAIN ? 0 : -errno;
    self->start += (size_t)sent;
    return 0;
}

static void take_plain(sb_sealed *sealed, lane *self, int source)
{
    ssize_t got = read(source, self->record + SIZE_BYTES, SB_SEALED_MAX_RECORD);
    if (got < 0 && errno == EAGAIN)
        return;
    self->ended = got <= 0;
    self->start = 0;
    self->end = seal(sealed, self->record, got < 0 ? 0 : (size_t)got);
}

static int take_sealed(sb_sealed *sealed, lane *self)
{
    for (;;) {
        size_t size = self->gathered < SIZE_BYTES ? 0 : size_of(self->record);
        if (size > SB_SEALED_MAX_RECORD)
            return -EBADMSG;
        if (self->gathered == size + OVERHEAD) {
            self->gathered = 0;
            self->ended = size == 0;
            self->start = SIZE_BYTES;
            self->end = SIZE_BYTES + size;
            return unseal(sealed, self->record) ? 0 : -EBADMSG;
        }
        ssize_t got = recv(sealed->fd, self->record + self->gathered,
                           size + OVERHEAD - self->gathered, MSG_DONTWAIT);
        if (got <= 0)
            return got == 0 ? -ECONNRESET : errno == EAGAIN ? 0 : -errno;
        self->gathered += (size_t)got;
    }
}

int sb_sealed_relay(sb_sealed *sealed, int source, int sink)
{
    /* Not zeroed, so that a quiet stream touches few pages. */
    lane in, out;
    memset(&in, 0, offsetof(lane, record));
    memset(&out, 0, offsetof(lane, record));
    int result = 0;
    while (result == 0 && !in.ended && !out.ended) {
        bool delivering = in.start < in.end, sending = out.start < out.end;
        struct pollfd fds[] = {
            {sealed->fd, (short)((delivering ? 0 : POLLIN) | (sending ? POLLOUT : 0)), 0},
            {source, sending ? 0 : POLLIN, 0},
            {delivering ? sink : -1, POLLOUT, 0},
        };
        if (poll(fds, 3, -1) < 0 && errno != EINTR)
            return -errno;
        /* Whoever has hung up would never let the poll wait again. */
        if (sending && fds[1].revents)
            return 0;
        if (delivering && (fds[0].revents & (POLLERR | POLLHUP)))
            return -ECONNRESET;
        if (!delivering && (fds[0].revents & ~POLLOUT))
            result = take_sealed(sealed, &in);
        if (result == 0 && fds[1].revents)
            take_plain(sealed, &out, source);
        if (result == 0 && pass_on(&in, sink) < 0)
            in.start = in.end; /* Its reader is gone, which the source is about to show. */
        if (result == 0)
            result = pass_on(&out, sealed->fd);
    }
    if (result == 0 && out.ended)
        (void)sb_tcp_send(sealed->fd, out.record + out.start, out.end - out.start,
                          sb_now_ms() + FAREWELL_LIMIT_MS); /* Else it sees the connection end. */
    return result;
}
