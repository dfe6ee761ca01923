#include "sandbox/init/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "sandbox/init/process.h"

/* More than two pipes hold, so a command loses nothing, while a child that it left behind cannot
 * keep the channel open. */
#define DRAIN_BYTES ((size_t)4 << 20)

static void shut(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static bool is_command(const init_channel *channel)
{
    return channel->service == SB_SERVICE_COMMAND;
}

void init_channel_begin(init_channel *channel, uint32_t id, sb_service service, int socket_fd)
{
    *channel = (init_channel){.used = true,
                              .id = id,
                              .service = service,
                              .sink = socket_fd,
                              .sources = {socket_fd, -1},
                              .drain_bytes = DRAIN_BYTES,
                              .credit = SB_WINDOW_BYTES};
}

void init_channel_drop(init_channel *channel)
{
    if (channel->pid > 0 && !channel->exited && kill(-channel->pid, SIGKILL) < 0)
        (void)kill(channel->pid, SIGKILL); /* It has no group yet. */
    shut(&channel->sink);
    if (!is_command(channel))
        channel->sources[0] = -1;
    free(channel->backlog);
    channel->backlog = NULL;
    channel->backlog_size = 0;
    free(channel->retained.data);
    channel->retained = (init_retained){0};
    channel->forwarded = 0;
    channel->detached = false;
    channel->id = 0;
    channel->pid = 0;
    channel->connecting = false;
    channel->used = channel->sources[0] >= 0 || channel->sources[1] >= 0;
}

void init_channel_detach(init_channel *channel)
{
    if (channel->service != SB_SERVICE_CONNECT || channel->connecting) {
        init_channel_drop(channel);
        return;
    }
    channel->detached = true;
    channel->id = 0;
}

bool init_channel_can_resume(const init_channel *channel, uint64_t forwarded)
{
    const init_retained *retained = &channel->retained;
    return forwarded <= retained->end && retained->end - forwarded <= retained->size;
}

void init_channel_resume(init_channel *channel, init_wire *wire, uint32_t id, uint64_t forwarded)
{
    uint32_t room = SB_WINDOW_BYTES - (uint32_t)channel->backlog_size;
    channel->detached = false;
    channel->id = id;
    channel->forwarded = forwarded;
    channel->credit = SB_WINDOW_BYTES;
    channel->owed = 0;
    init_wire_send(wire, (sb_frame){SB_FRAME_CREDIT, 0, sizeof room, id}, &room);
}

static void finish(init_channel *channel, init_wire *wire, int result)
{
    init_wire_answer(wire, SB_FRAME_CLOSE, channel->id, result, "", 0);
    init_channel_drop(channel);
}

int init_channel_start_command(init_channel *channel, char **words, size_t count)
{
    int theirs[3] = {-1, -1, -1};
    int *ours[3] = {&channel->sink, &channel->sources[0], &channel->sources[1]};
    int result = count > 0 ? 0 : -EINVAL;
    for (int i = 0; i < 3 && result == 0; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0) {
            result = -errno;
            break;
        }
        theirs[i] = ends[i != 0];
        *ours[i] = ends[i == 0];
        (void)fcntl(*ours[i], F_SETFL, O_NONBLOCK); /* Cannot fail on a fresh pipe. */
    }
    if (result == 0) {
        if (!words[0][0])
            shut(&channel->sink);
        result = channel->pid = init_process_start(words + 1, count - 1, theirs);
    }
    for (int i = 0; i < 3; i++)
        shut(&theirs[i]);
    return result < 0 ? result : 0;
}

void init_channel_try_connect(init_channel *channel, init_wire *wire)
{
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    memcpy(path.sun_path, channel->address, sizeof path.sun_path);
    struct sockaddr_in port = {.sin_family = AF_INET,
                               .sin_port = htons((uint16_t)strtoul(channel->address, NULL, 10)),
                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    bool local = channel->address[0] == '/';
    int fd = socket(local ? AF_UNIX : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if ((local ? connect(fd, (struct sockaddr *)&path, sizeof path)
               : connect(fd, (struct sockaddr *)&port, sizeof port)) < 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) < 0) {
        close(fd);
        return;
    }
    if (!local) /* Only speed depends on it. */
        (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    channel->sink = channel->sources[0] = fd;
    channel->connecting = false;
    init_channel_write(channel, wire, "", 0);
}

/* How much of the data is done with. What has no reader any more counts as done. */
static size_t deliver(init_channel *channel, const char *data, size_t size)
{
    if (channel->connecting || size == 0)
        return 0;
    ssize_t sent = channel->sink < 0 ? (ssize_t)size : write(channel->sink, data, size);
    if (sent < 0)
        sent = errno == EAGAIN || errno == EINTR ? 0 : (ssize_t)size;
    channel->owed += (uint32_t)sent;
    return (size_t)sent;
}

static bool keep(init_channel *channel, const char *data, size_t size)
{
    if (size > SB_WINDOW_BYTES - channel->backlog_size)
        return false;
    char *grown = realloc(channel->backlog, channel->backlog_size + size);
    if (!grown)
        return false;
    memcpy(grown + channel->backlog_size, data, size);
    channel->backlog = grown;
    channel->backlog_size += size;
    return true;
}

void init_channel_write(init_channel *channel, init_wire *wire, const char *data, size_t size)
{
    channel->received += size;
    if (channel->backlog_size > 0) {
        size_t sent = deliver(channel, channel->backlog, channel->backlog_size);
        channel->backlog_size -= sent;
        memmove(channel->backlog, channel->backlog + sent, channel->backlog_size);
    }
    size_t sent = channel->backlog_size == 0 ? deliver(channel, data, size) : 0;
    if (sent < size && !keep(channel, data + sent, size - sent)) {
        finish(channel, wire, -ENOBUFS);
        return;
    }
    if (channel->owed >= SB_WINDOW_BYTES / 4 && !channel->detached) {
        init_wire_send(wire, (sb_frame){SB_FRAME_CREDIT, 0, sizeof channel->owed, channel->id},
                       &channel->owed);
        channel->owed = 0;
    }
    if (channel->input_ended && channel->backlog_size == 0 && channel->sink >= 0) {
        /* Commands get end of file. A socket has been told all, and is closed. */
        if (is_command(channel))
            shut(&channel->sink);
        else
            finish(channel, wire, 0);
    }
}

static bool can_send(const init_channel *channel, const init_wire *wire)
{
    return channel->id && channel->credit > 0 && init_wire_has_room(wire);
}

static size_t left_to_repeat(const init_channel *channel)
{
    size_t left = channel->retained.end - channel->forwarded;
    return left < channel->retained.size ? left : channel->retained.size;
}

bool init_channel_can_read(const init_channel *channel, const init_wire *wire)
{
    return channel->id ? can_send(channel, wire) && !left_to_repeat(channel) : !channel->detached;
}

bool init_channel_is_due(const init_channel *channel, const init_wire *wire)
{
    return (channel->exited || left_to_repeat(channel)) && can_send(channel, wire);
}

static size_t most_to_send(const init_channel *channel)
{
    return channel->id && channel->credit < SB_FRAME_MAX_PAYLOAD ? channel->credit
                                                                 : SB_FRAME_MAX_PAYLOAD;
}

static void repeat(init_channel *channel, init_wire *wire)
{
    const init_retained *retained = &channel->retained;
    for (size_t left; (left = left_to_repeat(channel)) && can_send(channel, wire);) {
        size_t size = left < most_to_send(channel) ? left : most_to_send(channel);
        init_wire_send(wire, (sb_frame){SB_FRAME_DATA, 0, (uint16_t)size, channel->id},
                       retained->data + retained->size - left);
        channel->credit -= (uint32_t)size;
        channel->forwarded += size;
    }
}

bool init_channel_read(init_channel *channel, init_wire *wire, int source)
{
    if (channel->sources[source] < 0)
        return false;
    char *payload = init_wire_payload(wire);
    ssize_t got = read(channel->sources[source], payload, most_to_send(channel));
    if (got > 0 && channel->service == SB_SERVICE_CONNECT) {
        init_retained_add(&channel->retained, payload, (size_t)got);
        channel->forwarded = channel->retained.end;
    }
    if (got > 0 && channel->id) {
        channel->credit -= (uint32_t)got;
        init_wire_commit(wire,
                         (sb_frame){SB_FRAME_DATA, (uint8_t)source, (uint16_t)got, channel->id});
    }
    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
        return got > 0;
    if (!is_command(channel)) {
        finish(channel, wire, 0);
        return false;
    }
    shut(&channel->sources[source]);
    if (channel->id == 0)
        init_channel_drop(channel);
    return false;
}

void init_channel_settle(init_channel *channel, init_wire *wire)
{
    repeat(channel, wire);
    if (!channel->id || !channel->exited)
        return;
    for (int source = 0; source < 2; source++) {
        for (bool more = true; more && channel->drain_bytes > 0;) {
            if (!init_channel_can_read(channel, wire))
                return;
            uint32_t before = channel->credit;
            more = init_channel_read(channel, wire, source);
            size_t got = before - channel->credit;
            channel->drain_bytes -= got < channel->drain_bytes ? got : channel->drain_bytes;
        }
    }
    finish(channel, wire, channel->wait_status);
}
