/* Usage: tool_bridge CONNECTION_FILE CHANNEL legacy|v1
 * Joins one channel of a kernel, on loopback or ipc, to WebSocket payloads on standard input and
 * output, with nothing but the protocol library. A record there is a kind ('t' for text, 'b' for
 * binary, 'e' for an error, 'r' for ready), a length of four bytes, and the payload. On the
 * heartbeat channel, payloads pass as they are. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "kernelproto/connection.h"
#include "kernelproto/framing.h"
#include "kernelproto/wire.h"
#include "kernelproto/zmtp.h"

#define MESSAGE_LIMIT ((size_t)4 << 20)

typedef struct {
    int socket;
    kp_channel channel;
    kp_framing framing;
    kp_signer *signer;
    kp_zmtp_reader *reader;
} bridge;

static void must(kp_status status)
{
    if (status)
        errx(1, "%s", kp_status_text(status));
}

static int connect_to(const kp_connection *connection, kp_channel channel)
{
    char endpoint[KP_ENDPOINT_SIZE];
    kp_connection_endpoint(connection, channel, endpoint);
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    struct sockaddr_in port = {.sin_family = AF_INET,
                               .sin_port = htons(connection->ports[channel]),
                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    bool ipc = sscanf(endpoint, "ipc://%107s", path.sun_path) == 1;
    int fd = socket(ipc ? AF_UNIX : AF_INET, SOCK_STREAM, 0);
    if (ipc ? connect(fd, (void *)&path, sizeof path) : connect(fd, (void *)&port, sizeof port))
        err(1, "%s", endpoint);
    return fd;
}

static void send_all(const bridge *b, const kp_buffer *bytes)
{
    must(bytes->status);
    if (bytes->size && write(b->socket, bytes->data, bytes->size) != (ssize_t)bytes->size)
        err(1, "write");
}

static void report(char kind, kp_span payload)
{
    putchar(kind);
    fwrite(&(uint32_t){(uint32_t)payload.size}, sizeof(uint32_t), 1, stdout);
    fwrite(payload.data, 1, payload.size, stdout);
    fflush(stdout);
}

static void pass_up(bridge *b, const kp_zmtp_message *raw)
{
    if (b->channel == KP_HEARTBEAT) {
        report('b', raw->frames[raw->count - 1]);
        return;
    }
    kp_message_auto *message = NULL;
    kp_buffer_auto payload = {0};
    bool binary = false;
    kp_status status = raw->oversize ? KP_TOO_LARGE
                                     : kp_wire_decode(b->signer, b->channel, raw->frames,
                                                      raw->count, NULL, &message);
    if (status) {
        report('e', kp_span_of(kp_status_text(status)));
        return;
    }
    must(kp_framing_encode(b->framing, message, &payload, &binary));
    report(binary ? 'b' : 't', kp_buffer_span(&payload));
}

static bool read_socket(bridge *b)
{
    char bytes[1 << 16];
    ssize_t size = read(b->socket, bytes, sizeof bytes);
    if (size <= 0)
        return false;
    kp_span input = {bytes, (size_t)size};
    bool was_ready = kp_zmtp_reader_ready(b->reader);
    kp_zmtp_message message;
    for (kp_status status; (status = kp_zmtp_read(b->reader, &input, &message)) != KP_AGAIN;) {
        must(status);
        pass_up(b, &message);
    }
    kp_buffer_auto due = {0};
    kp_zmtp_write_due(b->reader, &due);
    send_all(b, &due);
    if (!was_ready && kp_zmtp_reader_ready(b->reader))
        report('r', KP_SPAN(""));
    return true;
}

static bool read_record(bridge *b)
{
    int kind = getchar();
    uint32_t size = 0;
    kp_buffer_auto record = {0}, out = {0};
    if (fread(&size, sizeof size, 1, stdin) != 1 || !kp_buffer_reserve(&record, size) ||
        fread(record.data, 1, size, stdin) != size)
        return false;
    kp_span payload = {record.data, size};
    kp_message_auto *message = NULL;
    kp_wire wire = {.frames = {KP_SPAN(""), payload}, .count = 2};
    if (b->channel != KP_HEARTBEAT) {
        must(kp_framing_decode(b->framing, payload, kind == 'b', &message));
        kp_wire_encode(b->signer, message, &wire);
    }
    kp_zmtp_write_message(&out, wire.frames, wire.count);
    send_all(b, &out);
    return true;
}

int main(int argc, char **argv)
{
    static char text[KP_MAX_CONNECTION_FILE_BYTES];
    bridge b = {.reader = kp_zmtp_reader_new(MESSAGE_LIMIT)};
    ssize_t size = argc == 4 ? read(open(argv[1], O_RDONLY), text, sizeof text) : -1;
    if (size < 0 || !kp_channel_parse(kp_span_of(argv[2]), &b.channel))
        errx(2, "usage: tool_bridge CONNECTION_FILE CHANNEL legacy|v1");
    b.framing = strcmp(argv[3], "v1") ? KP_FRAMING_LEGACY : KP_FRAMING_V1;
    kp_connection connection;
    must(kp_connection_parse((kp_span){text, (size_t)size}, &connection));
    must(kp_signer_new(connection.scheme, kp_buffer_span(&connection.key), KP_REPLAY_WINDOW,
                       &b.signer));
    b.socket = connect_to(&connection, b.channel);
    kp_connection_release(&connection);
    kp_buffer_auto opening = {0};
    kp_zmtp_write_opening(&opening, b.channel == KP_IOPUB ? KP_ZMTP_SUB : KP_ZMTP_DEALER,
                          KP_SPAN("bridge"));
    send_all(&b, &opening);
    setbuf(stdin, NULL);
    struct pollfd fds[] = {{b.socket, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    while (poll(fds, 2, -1) > 0 && (fds[0].revents ? read_socket(&b) : read_record(&b)))
        continue;
    kp_zmtp_reader_destroy(&b.reader);
    kp_signer_destroy(&b.signer);
    return 0;
}
