/* The input is what a sandbox sends after its WELCOME, in pieces, to a link with open channels. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sandbox/link.h"

typedef struct {
    sb_channel *channel;
    unsigned char sum; /* Reading each byte lets ASan judge the bounds. */
} holder;

static holder holders[SB_MAX_CHANNELS];

static void take(holder *owner, const char *data, size_t size)
{
    assert(size <= SB_FRAME_MAX_PAYLOAD);
    while (size--)
        owner->sum ^= (unsigned char)*data++;
}

/* The data says what its handler does, and to which channel. */
static void on_data(void *context, const char *data, size_t size, bool is_stderr)
{
    assert(((holder *)context)->channel);
    take(context, data, size);
    holder *target = size ? &holders[data[0] & 3] : context;
    if (!target->channel)
        return;
    if (is_stderr)
        sb_channel_close(&target->channel);
    else if (size % 3 == 0)
        sb_channel_hold(target->channel, size % 2);
    else if (size % 3 == 1)
        sb_channel_end(target->channel);
    else
        assert(sb_channel_write(target->channel, data, size) == 0);
}

static void on_drained(void *context)
{
    assert(sb_channel_queued(((holder *)context)->channel) == 0);
    sb_channel_close(&holders[0].channel);
}

static void on_closed(void *context, int result, const char *text, size_t size)
{
    (void)result;
    assert(((holder *)context)->channel);
    ((holder *)context)->channel = NULL;
    take(context, text, size);
}

static const sb_channel_handlers channel_handlers = {on_data, on_drained, on_closed};

static void on_accepted(void *context, sb_channel *channel)
{
    holder *owner = context;
    while (owner->channel)
        owner++;
    owner->channel = channel;
    sb_channel_bind(channel, &channel_handlers, owner);
}

static void on_kernel_exit(void *context, int wait_status, const char *output, size_t size)
{
    (void)wait_status;
    take(context, output, size);
}

static void ignore(void *context)
{
    (void)context;
}

static void welcome(sb_link *link)
{
    const char *output;
    char frame[SB_FRAME_OVERHEAD + SB_NONCE_BYTES];
    size_t size = sb_link_output(link, &output);
    memcpy(frame, output + size - sizeof frame, sizeof frame);
    frame[0] = SB_FRAME_WELCOME;
    assert(sb_link_receive(link, frame, sizeof frame) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const sb_link_handlers handlers = {ignore, on_kernel_exit, on_accepted, ignore};
    static const char more_than_a_window[SB_WINDOW_BYTES + 100];
    sb_link *link = sb_link_new(&handlers, holders);
    assert(sb_link_receive(link, (const char *)data, size % 64) == 0);
    welcome(link);
    for (holder *owner = holders; owner < holders + 3; owner++)
        owner->channel = sb_channel_open(link, SB_SERVICE_COMMAND, "", 1, &channel_handlers, owner);
    if (size % 8 == 0)
        sb_channel_write(holders[1].channel, more_than_a_window, sizeof more_than_a_window);
    int failure = 0;
    for (size_t at = 0, step = 1 + size % 97; at < size; at += step) {
        size_t part = size - at < step ? size - at : step;
        char *piece = memcpy(malloc(part), data + at, part);
        int result = sb_link_receive(link, piece, part);
        free(piece);
        assert(result == failure || (!failure && result == -EPROTO));
        failure = result;
        sb_link_sent(link, sb_link_output(link, &(const char *){0}));
    }
    sb_link_destroy(&link);
    for (size_t i = 0; i < SB_MAX_CHANNELS; i++)
        assert(!holders[i].channel);
    return 0;
}
