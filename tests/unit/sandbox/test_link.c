#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sandbox/link.h"

/* A link, and the sandbox's view of it. */
typedef struct {
    sb_link *link;
    sb_channel *channel, *accepted;
    char welcome[SB_FRAME_OVERHEAD + SB_NONCE_BYTES];
    int welcomes, drains, closes, exits, result;
    char text[32];
    size_t received;
    /* What the link has sent: frames and payload bytes by type, and DATA bytes by channel. */
    size_t frames[SB_FRAME_KERNEL_EXIT + 1], bytes[SB_FRAME_KERNEL_EXIT + 1], data_of[3];
} fixture;

static const char zeros[SB_MAX_ARGUMENT_BYTES + 1];

static void on_data(void *context, const char *data, size_t size, bool is_stderr)
{
    fixture *f = context;
    if (is_stderr)
        strncat(f->text, data, size);
    f->received += size;
}

static void on_drained(void *context)
{
    ((fixture *)context)->drains++;
}

static void on_closed(void *context, int result, const char *text, size_t size)
{
    fixture *f = context;
    f->closes++;
    f->result = result;
    strncat(f->text, text, size);
}

static void on_welcomed(void *context)
{
    ((fixture *)context)->welcomes++;
}

static void on_kernel_exit(void *context, int wait_status, const char *output, size_t size)
{
    ((fixture *)context)->exits += wait_status;
    strncat(((fixture *)context)->text, output, size);
}

static void on_accepted(void *context, sb_channel *channel)
{
    ((fixture *)context)->accepted = channel;
}

static void on_writable(void *context)
{
    (void)context;
}

static sb_channel *open_channel(fixture *f, size_t argument_bytes)
{
    static const sb_channel_handlers handlers = {on_data, on_drained, on_closed};
    return sb_channel_open(f->link, SB_SERVICE_COMMAND, argument_bytes ? zeros : NULL,
                           argument_bytes, &handlers, f);
}

static bool read_frame(fixture *f)
{
    const char *output;
    if (!sb_link_output(f->link, &output))
        return false;
    sb_frame frame;
    memcpy(&frame, output, sizeof frame);
    assert_in_range(frame.size, 0, SB_FRAME_MAX_PAYLOAD);
    assert_int_equal((uint8_t)output[sizeof frame + frame.size], SB_FRAME_TRAILER);
    f->frames[frame.type]++;
    f->bytes[frame.type] += frame.size;
    if (frame.type == SB_FRAME_DATA)
        f->data_of[frame.channel] += frame.size;
    sb_link_sent(f->link, frame.size + SB_FRAME_OVERHEAD);
    return true;
}

static void read_all(fixture *f)
{
    while (read_frame(f))
        continue;
}

static size_t make_frame(char *out, sb_frame frame, const void *payload)
{
    memcpy(mempcpy(out, &frame, sizeof frame), payload, frame.size);
    out[sizeof frame + frame.size] = (char)SB_FRAME_TRAILER;
    return frame.size + SB_FRAME_OVERHEAD;
}

static int say(fixture *f, sb_frame frame, const void *payload)
{
    static char bytes[SB_FRAME_MAX_BYTES + 1];
    return sb_link_receive(f->link, bytes, make_frame(bytes, frame, payload));
}

static int give_credit(fixture *f, uint32_t channel, uint32_t size)
{
    return say(f, (sb_frame){SB_FRAME_CREDIT, 0, sizeof size, channel}, &size);
}

/* Starts afresh, with channel 1 open. */
static void greet(fixture *f)
{
    static const sb_link_handlers handlers = {on_welcomed, on_kernel_exit, on_accepted,
                                              on_writable};
    sb_link_destroy(&f->link);
    *f = (fixture){.link = sb_link_new(&handlers, f)};
    const char *output;
    assert_int_equal(sb_link_output(f->link, &output), SB_FRAME_MAX_BYTES + sizeof f->welcome);
    assert_memory_equal(output, zeros, SB_FRAME_MAX_BYTES);
    memcpy(f->welcome, output + SB_FRAME_MAX_BYTES, sizeof f->welcome);
    f->welcome[0] = SB_FRAME_WELCOME;
    sb_link_sent(f->link, SB_FRAME_MAX_BYTES);
    f->channel = open_channel(f, 0);
}

static void start(fixture *f)
{
    greet(f);
    assert_int_equal(sb_link_receive(f->link, f->welcome, sizeof f->welcome), 0);
    read_all(f);
}

static int set_up(void **state)
{
    start(*state = calloc(1, sizeof(fixture)));
    return 0;
}

static int tear_down(void **state)
{
    sb_link_destroy(&((fixture *)*state)->link);
    free(*state);
    return 0;
}

static void a_conversation_survives_any_division_of_the_bytes(void **state)
{
    fixture *f = *state;
    for (size_t step = 1; step < 130; step++) {
        char bytes[200];
        /* What an earlier conversation left: its own WELCOME, and half a frame. */
        char *end = mempcpy(mempcpy(bytes, f->welcome, sizeof f->welcome), "\5\0\xFF\0\1", 5);
        greet(f);
        end = mempcpy(end, f->welcome, sizeof f->welcome);
        end += make_frame(end, (sb_frame){SB_FRAME_DATA, 1, 2, 1}, "ab");
        end += make_frame(end, (sb_frame){SB_FRAME_CLOSE, 0, 5, 1}, "\7\0\0\0c");
        end += make_frame(end, (sb_frame){SB_FRAME_DATA, 1, 4, 1}, "late");
        end += make_frame(end, (sb_frame){SB_FRAME_KERNEL_EXIT, 0, 5, 0}, "\11\0\0\0d");
        for (size_t at = 0, size = (size_t)(end - bytes); at < size; at += step)
            assert_int_equal(
                sb_link_receive(f->link, bytes + at, size - at < step ? size - at : step), 0);
        assert_true(f->welcomes == 1 && f->closes == 1 && f->result == 7 && f->exits == 9);
        assert_string_equal(f->text, "abcd");
    }
}

static void endless_garbage_or_a_later_version_is_no_welcome(void **state)
{
    fixture *f = *state;
    greet(f);
    for (int mebibytes = 1; mebibytes <= 5; mebibytes++)
        assert_int_equal(sb_link_receive(f->link, zeros, 1 << 20), mebibytes < 5 ? 0 : -EPROTO);
    greet(f);
    f->welcome[offsetof(sb_frame, channel)]++;
    assert_int_equal(sb_link_receive(f->link, f->welcome, sizeof f->welcome), -EPROTO);
    assert_int_equal(f->welcomes, 0);
}

static void a_frame_out_of_bounds_or_out_of_turn_breaks_the_link(void **state)
{
    fixture *f = *state;
    static const sb_frame frames[] = {
        {SB_FRAME_DATA, 0, SB_FRAME_MAX_PAYLOAD + 1, 1},
        {SB_FRAME_CLOSE, 0, 3, 1},
        {SB_FRAME_WELCOME, 0, SB_NONCE_BYTES, 1},
        {SB_FRAME_SIGNAL, 9, 4, 1},
        {SB_FRAME_OPEN, SB_SERVICE_EGRESS, 0, 2},
        {SB_FRAME_OPEN, SB_SERVICE_COMMAND, 0, SB_CHANNEL_FROM_INIT},
        {200, 0, 4, 1},
    };
    for (size_t i = 0; i < sizeof frames / sizeof *frames; i++) {
        start(f);
        assert_int_equal(say(f, frames[i], zeros), -EPROTO);
        assert_int_equal(say(f, (sb_frame){SB_FRAME_DATA, 0, 1, 1}, "x"), -EPROTO);
        assert_int_equal(f->received, 0);
        assert_null(open_channel(f, 0));
    }
    start(f);
    assert_int_equal(sb_link_receive(f->link, "\5\0\1\0\1\0\0\0x?", 10), -EPROTO);
}

static void a_held_channel_takes_one_window_and_no_more(void **state)
{
    fixture *f = *state;
    for (int round = 0; round < 2; round++) {
        sb_channel_hold(f->channel, false);
        sb_channel_hold(f->channel, true);
        for (size_t size = 0; size < SB_WINDOW_BYTES; size += SB_FRAME_MAX_PAYLOAD)
            assert_int_equal(say(f, (sb_frame){SB_FRAME_DATA, 0, SB_FRAME_MAX_PAYLOAD, 1}, zeros),
                             0);
        read_all(f);
        assert_int_equal(f->frames[SB_FRAME_CREDIT], round);
    }
    assert_int_equal(say(f, (sb_frame){SB_FRAME_DATA, 0, 1, 1}, "x"), -EPROTO);
    assert_int_equal(f->received, 2 * SB_WINDOW_BYTES);
}

static void writing_waits_for_credit_and_the_end_comes_last(void **state)
{
    fixture *f = *state;
    assert_int_equal(sb_channel_write(f->channel, zeros, SB_WINDOW_BYTES + 1), 0);
    sb_channel_end(f->channel);
    read_all(f);
    assert_int_equal(f->bytes[SB_FRAME_DATA], SB_WINDOW_BYTES);
    assert_int_equal(sb_channel_queued(f->channel), 1);
    assert_true(!f->drains && !f->frames[SB_FRAME_END]);
    assert_int_equal(give_credit(f, 1, SB_WINDOW_BYTES), 0);
    read_all(f);
    assert_int_equal(f->bytes[SB_FRAME_DATA], SB_WINDOW_BYTES + 1);
    assert_true(f->drains == 1 && f->frames[SB_FRAME_END] == 1);
    assert_int_equal(give_credit(f, 1, 2), -EPROTO);
}

static void a_long_transfer_does_not_starve_a_later_channel(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < 8; i++)
        assert_int_equal(sb_channel_write(f->channel, zeros, 1 << 20), 0);
    assert_int_equal(sb_channel_write(open_channel(f, 0), "interrupt", 9), 0);
    for (size_t credited = 0; !f->data_of[2]; credited = f->data_of[1]) {
        assert_true(read_frame(f));
        assert_int_equal(give_credit(f, 1, (uint32_t)(f->data_of[1] - credited)), 0);
    }
    assert_in_range(f->data_of[1], 0, SB_WINDOW_BYTES);
}

static void the_queue_stops_at_its_limit_until_a_channel_closes(void **state)
{
    fixture *f = *state;
    assert_int_equal(sb_channel_write(f->channel, zeros, SB_WINDOW_BYTES), 0);
    size_t room = SB_LINK_MAX_QUEUED - sb_channel_queued(f->channel);
    char *bytes = calloc(1, room + 1);
    sb_channel *other = open_channel(f, 0);
    assert_int_equal(sb_channel_write(other, bytes, room + 1), -ENOBUFS);
    assert_int_equal(sb_channel_queued(other), 0);
    assert_int_equal(sb_channel_write(other, bytes, room), 0);
    free(bytes);
    assert_int_equal(sb_channel_write(f->channel, "x", 1), -ENOBUFS);
    sb_channel_close(&other);
    assert_int_equal(sb_channel_write(f->channel, "x", 1), 0);
    assert_int_equal(f->closes, 0);
}

static void arguments_and_channels_stop_at_their_limits(void **state)
{
    fixture *f = *state;
    assert_null(open_channel(f, SB_MAX_ARGUMENT_BYTES + 1));
    assert_non_null(open_channel(f, SB_MAX_ARGUMENT_BYTES));
    read_all(f);
    assert_int_equal(f->bytes[SB_FRAME_ARGUMENTS] + f->bytes[SB_FRAME_OPEN], SB_MAX_ARGUMENT_BYTES);
    for (uint32_t count = 3; count <= SB_MAX_CHANNELS + 1; count++) {
        f->accepted = NULL;
        sb_frame open = {SB_FRAME_OPEN, SB_SERVICE_EGRESS, 0, SB_CHANNEL_FROM_INIT | count};
        assert_int_equal(say(f, open, ""), 0);
        assert_int_equal(f->accepted != NULL, count <= SB_MAX_CHANNELS);
    }
    read_all(f);
    assert_int_equal(f->frames[SB_FRAME_CLOSE], 1);
    assert_null(open_channel(f, 0));
    sb_link_destroy(&f->link);
    assert_true(f->closes == 2 && f->result == -EPIPE);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_conversation_survives_any_division_of_the_bytes),
        CASE(endless_garbage_or_a_later_version_is_no_welcome),
        CASE(a_frame_out_of_bounds_or_out_of_turn_breaks_the_link),
        CASE(a_held_channel_takes_one_window_and_no_more),
        CASE(writing_waits_for_credit_and_the_end_comes_last),
        CASE(a_long_transfer_does_not_starve_a_later_channel),
        CASE(the_queue_stops_at_its_limit_until_a_channel_closes),
        CASE(arguments_and_channels_stop_at_their_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
