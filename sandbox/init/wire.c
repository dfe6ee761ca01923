#include "sandbox/init/wire.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

void init_wire_fill(init_wire *wire)
{
    memmove(wire->in, wire->in + wire->in_start, wire->in_end - wire->in_start);
    wire->in_end -= wire->in_start;
    wire->in_start = 0;
    ssize_t got = read(STDIN_FILENO, wire->in + wire->in_end, sizeof wire->in - wire->in_end);
    if (got > 0)
        wire->in_end += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        _exit(0);
}

bool init_wire_next(init_wire *wire, sb_frame *frame, const char **payload)
{
    for (;;) {
        while (wire->in_start < wire->in_end && wire->in[wire->in_start] == 0)
            wire->in_start++;
        size_t left = wire->in_end - wire->in_start;
        if (left < sizeof *frame)
            return false;
        memcpy(frame, wire->in + wire->in_start, sizeof *frame);
        if (frame->size > SB_FRAME_MAX_PAYLOAD)
            _exit(1);
        if (left < frame->size + SB_FRAME_OVERHEAD)
            return false;
        *payload = wire->in + wire->in_start + sizeof *frame;
        wire->in_start += frame->size + SB_FRAME_OVERHEAD;
        if ((uint8_t)(*payload)[frame->size] == SB_FRAME_TRAILER)
            return true;
    }
}

bool init_wire_has_room(const init_wire *wire)
{
    return sizeof wire->out - wire->out_size >= 4 * SB_FRAME_MAX_BYTES;
}

char *init_wire_payload(init_wire *wire)
{
    /* Only answers get here with a full buffer. A gateway always reads, so waiting is safe. */
    while (sizeof wire->out - wire->out_size < SB_FRAME_MAX_BYTES) {
        (void)poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        init_wire_flush(wire);
    }
    return wire->out + wire->out_size + sizeof(sb_frame);
}

void init_wire_commit(init_wire *wire, sb_frame frame)
{
    memcpy(wire->out + wire->out_size, &frame, sizeof frame);
    wire->out_size += frame.size + SB_FRAME_OVERHEAD;
    wire->out[wire->out_size - 1] = (char)SB_FRAME_TRAILER;
}

void init_wire_send(init_wire *wire, sb_frame frame, const void *payload)
{
    memcpy(init_wire_payload(wire), payload, frame.size);
    init_wire_commit(wire, frame);
}

void init_wire_answer(init_wire *wire, sb_frame_type type, uint32_t channel, int32_t result,
                      const char *text, size_t size)
{
    char *payload = init_wire_payload(wire);
    memcpy(payload, &result, sizeof result);
    memcpy(payload + sizeof result, text, size);
    init_wire_commit(wire, (sb_frame){(uint8_t)type, 0, (uint16_t)(sizeof result + size), channel});
}

void init_wire_flush(init_wire *wire)
{
    if (wire->out_size == 0)
        return;
    ssize_t sent = write(STDOUT_FILENO, wire->out, wire->out_size);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        _exit(0);
    if (sent > 0) {
        wire->out_size -= (size_t)sent;
        memmove(wire->out, wire->out + sent, wire->out_size);
    }
}
