#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "gateway/net/websocket/batch.h"
#include "gateway/net/websocket/handshake.h"
#include "gateway/net/websocket/reader.h"

#define KEY "dGhlIHNhbXBsZSBub25jZQ==" /* RFC 6455 section 1.3. */
#define ACCEPT "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

/* The first thing that the bytes amount to, when they come `step` at a time. */
static gw_read read_first(gw_reader *reader, kp_span bytes, size_t step)
{
    gw_read read = {.kind = GW_READ_MORE};
    for (size_t at = 0; at < bytes.size && read.kind == GW_READ_MORE; at += step) {
        kp_span piece = kp_span_slice(bytes, at, at + step);
        read = gw_reader_next(reader, &piece);
    }
    return read;
}

static void drain(gw_batch *batch, size_t step, kp_buffer *out)
{
    while (gw_batch_size(batch)) {
        size_t count;
        const struct iovec *first = gw_batch_peek(batch, &count);
        kp_span piece = kp_span_slice((kp_span){first->iov_base, first->iov_len}, 0, step);
        kp_buffer_add(out, piece);
        gw_batch_consume(batch, piece.size);
    }
}

static kp_message *message_with_buffer(size_t size)
{
    static char bytes[100000];
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(i * 7 + i / 256);
    const kp_parts parts = {.header = KP_SPAN("{\"msg_id\":\"1\",\"msg_type\":\"comm_msg\"}"),
                            .buffers = &(kp_span){bytes, size},
                            .buffer_count = 1};
    kp_message *message = NULL;
    assert_int_equal(kp_message_new(KP_SHELL, &parts, &message), KP_OK);
    return message;
}

static void a_message_arrives_whole_however_it_is_divided(void **state)
{
    (void)state;
    const size_t sizes[] = {0, 5, 200, 4096, 16384, 65536, 100000},
                 steps[] = {1, 3, 5, 4099, 1 << 20};
    for (size_t i = 0; i < 2 * 7 * 5; i++) {
        bool masked = i % 2, binary;
        size_t step = steps[i / 14];
        kp_message_auto *message = message_with_buffer(sizes[i / 2 % 7]);
        kp_buffer_auto expected = {0}, wire = {0};
        assert_int_equal(kp_framing_encode(KP_FRAMING_V1, message, &expected, &binary), KP_OK);
        gw_batch *batch = gw_batch_new(masked);
        assert_true(gw_batch_add_message(batch, KP_FRAMING_V1, message));
        drain(batch, step, &wire);
        gw_batch_destroy(&batch);
        /* A limit of its size takes it, and one byte less does not. */
        for (size_t less = 0; less < 2; less++) {
            gw_reader *reader = gw_reader_new(masked, expected.size - less);
            gw_read read = read_first(reader, kp_buffer_span(&wire), step);
            assert_int_equal(less ? read.code : read.payload.size,
                             less ? GW_CLOSE_TOO_LARGE : expected.size);
            if (!less)
                assert_memory_equal(read.payload.data, expected.data, expected.size);
            gw_reader_destroy(&reader);
        }
    }
}

static void a_large_part_is_sent_from_the_message_itself(void **state)
{
    (void)state;
    kp_message_auto *message = message_with_buffer(100000);
    gw_batch *batch = gw_batch_new(false);
    assert_true(gw_batch_add_message(batch, KP_FRAMING_LEGACY, message));
    size_t count;
    const struct iovec *segments = gw_batch_peek(batch, &count);
    assert_int_equal(count, 2);
    assert_ptr_equal(segments[1].iov_base, message->parts.buffers[0].data);
    gw_batch_destroy(&batch);
    assert_int_equal(message->references, 1);
}

static void a_broken_frame_is_a_fault_with_the_right_code(void **state)
{
    (void)state;
    const struct {
        kp_span bytes;
        unsigned code;
    } cases[] = {
        {KP_SPAN("\x81\x81\0\0\0\0x"), 1002},           /* A server's frame with a mask. */
        {KP_SPAN("\xc1\x01x"), 1002},                   /* Compressed. */
        {KP_SPAN("\x83\x01x"), 1002},                   /* No such opcode. */
        {KP_SPAN("\x80\x01x"), 1002},                   /* Continues nothing. */
        {KP_SPAN("\x01\x01x\x81\x01x"), 1002},          /* Starts inside another. */
        {KP_SPAN("\x09\x01x"), 1002},                   /* A ping in fragments. */
        {KP_SPAN("\x82\x7e\0\x01x"), 1002},             /* A length that is not minimal. */
        {KP_SPAN("\x88\x02\x03\xed"), 1002},            /* The close code 1005. */
        {KP_SPAN("\x81\x01\xff"), 1007},                /* Not UTF-8. */
        {KP_SPAN("\x82\x7f\x7f\0\0\0\0\0\0\0x"), 1009}, /* Exabytes. */
        {KP_SPAN("\x02\x03xyz\x80\x02xy"), 1009},       /* Too large in sum. */
    };
    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++) {
        gw_reader *reader = gw_reader_new(false, 4);
        gw_read read = read_first(reader, cases[i / 2].bytes, i % 2 ? 1 : 100);
        assert_int_equal(read.kind, GW_READ_FAULT);
        assert_int_equal(read.code, cases[i / 2].code);
        gw_reader_destroy(&reader);
    }
}

static void a_ping_may_come_between_the_halves_of_a_character(void **state)
{
    (void)state;
    kp_span input = KP_SPAN("\x01\x01\xc3\x89\x02hi\x80\x01\xa9");
    gw_reader *reader = gw_reader_new(false, 4);
    gw_read read = gw_reader_next(reader, &input);
    assert_true(read.kind == GW_READ_PING && kp_span_is(read.payload, "hi"));
    read = gw_reader_next(reader, &input);
    assert_true(read.kind == GW_READ_TEXT && kp_span_is(read.payload, "\xc3\xa9"));
    gw_reader_destroy(&reader);
}

static void an_answer_counts_only_whole_and_with_the_right_key(void **state)
{
    (void)state;
    kp_span bytes = KP_SPAN("HTTP/1.1 101 Switching\r\nsec-websocket-accept:  " ACCEPT "\r\n"
                            "Sec-WebSocket-Protocol: chat\r\n\r\nxy");
    gw_websocket_answer answer;
    for (size_t size = 0; size < bytes.size - 2; size++)
        assert_false(gw_websocket_read_answer(kp_span_slice(bytes, 0, size), KEY, "chat", &answer));
    assert_true(gw_websocket_read_answer(bytes, KEY, "chat", &answer));
    assert_true(answer.accepted && kp_span_is(answer.rest, "xy"));
    assert_true(gw_websocket_read_answer(bytes, KEY, "other", &answer));
    assert_false(answer.accepted);
    assert_true(gw_websocket_read_answer(bytes, "AAAAAAAAAAAAAAAAAAAAAA==", "chat", &answer));
    assert_false(answer.accepted);
    assert_true(gw_websocket_read_answer(KP_SPAN("HTTP/1.0 404 No\r\n\r\n"), KEY, "chat", &answer));
    assert_true(answer.status == 404 && !answer.accepted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_arrives_whole_however_it_is_divided),
        cmocka_unit_test(a_large_part_is_sent_from_the_message_itself),
        cmocka_unit_test(a_broken_frame_is_a_fault_with_the_right_code),
        cmocka_unit_test(a_ping_may_come_between_the_halves_of_a_character),
        cmocka_unit_test(an_answer_counts_only_whole_and_with_the_right_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
