#include "kernelproto/wire.h"
#include "kernelproto/zmtp.h"
#include "tests/unit/kernelproto/samples.h"

#define reader_auto __attribute__((cleanup(kp_zmtp_reader_destroy))) kp_zmtp_reader

static kp_zmtp_reader *ready_reader(size_t limit)
{
    kp_zmtp_reader *reader = kp_zmtp_reader_new(limit);
    kp_buffer_auto opening = {0};
    kp_zmtp_write_opening(&opening, KP_ZMTP_DEALER, KP_SPAN("peer"));
    for (size_t i = 0; i < opening.size; i++) {
        assert_false(kp_zmtp_reader_ready(reader));
        kp_span byte = {opening.data + i, 1};
        assert_int_equal(kp_zmtp_read(reader, &byte, NULL), KP_AGAIN);
    }
    assert_true(kp_zmtp_reader_ready(reader));
    return reader;
}

TEST(messages_survive_any_division_of_the_bytes)
{
    reader_auto *reader = ready_reader(4000);
    kp_buffer_auto bytes = {0};
    add_random_bytes(&bytes, 600);
    for (int round = 0; round < 2000; round++) {
        kp_span frames[5];
        size_t count = 1 + draw(COUNT(frames)), most = 1 + draw(400);
        for (size_t i = 0; i < count; i++)
            frames[i] = (kp_span){bytes.data + draw(300), draw(2) ? 254 + draw(4) : draw(3)};
        kp_buffer_auto stream = {0};
        kp_zmtp_write_message(&stream, frames, count);
        kp_zmtp_message message = {0};
        for (kp_span rest = kp_buffer_span(&stream), piece; rest.size;) {
            if (!kp_span_take(&rest, 1 + draw(most), &piece))
                continue;
            piece = exact_copy(piece);
            assert_int_equal(kp_zmtp_read(reader, &piece, &message), rest.size ? KP_AGAIN : KP_OK);
            assert_int_equal(piece.size, 0);
        }
        assert_int_equal(message.count, count);
        for (size_t i = 0; i < count; i++)
            assert_span_equal(message.frames[i], frames[i]);
    }
}

TEST(a_message_past_the_limit_is_cut_and_the_next_is_whole)
{
    reader_auto *reader = ready_reader(6);
    kp_span input = KP_SPAN("\1\3abc\0\4defg"
                            "\1\3abc\0\3def");
    kp_zmtp_message message;
    for (int whole = 0; whole < 2; whole++) {
        assert_int_equal(kp_zmtp_read(reader, &input, &message), KP_OK);
        assert_int_equal(message.oversize, whole ? 0 : 7);
        assert_span_equal(message.frames[1], KP_SPAN("def"));
    }
}

TEST(frames_and_commands_stop_at_their_limits)
{
    static const kp_span frames[KP_MAX_FRAMES + 1];
    for (size_t past = 0; past < 2; past++) {
        reader_auto *reader = ready_reader(10), *other = ready_reader(10);
        kp_buffer_auto stream = {0}, command = {0};
        kp_zmtp_write_message(&stream, frames, KP_MAX_FRAMES + past);
        kp_span input = kp_buffer_span(&stream);
        assert_int_equal(kp_zmtp_read(reader, &input, &(kp_zmtp_message){0}),
                         past ? KP_TOO_LARGE : KP_OK);
        add_repeated(&command, "x", KP_ZMTP_MAX_COMMAND_BYTES + past);
        kp_buffer_truncate(&stream, 0);
        kp_zmtp_write_message(&stream, &(kp_span){command.data, command.size}, 1);
        stream.data[0] |= 4;
        input = kp_buffer_span(&stream);
        assert_int_equal(kp_zmtp_read(other, &input, NULL), past ? KP_TOO_LARGE : KP_AGAIN);
    }
}

TEST(a_ping_between_two_frames_gets_its_pong)
{
    reader_auto *reader = ready_reader(10);
    kp_span input = KP_SPAN("\1\1a"
                            "\4\11\4PING\0\0hi"
                            "\0\1b");
    kp_zmtp_message message;
    assert_int_equal(kp_zmtp_read(reader, &input, &message), KP_OK);
    assert_int_equal(message.count, 2);
    kp_buffer_auto due = {0};
    kp_zmtp_write_due(reader, &due);
    kp_zmtp_write_due(reader, &due);
    assert_holds(&due, "\4\7\4PONGhi");
}

TEST(a_breach_of_the_protocol_is_final)
{
    const struct {
        kp_span bytes;
        kp_status status;
    } cases[] = {
        {KP_SPAN("\10\0"), KP_BAD_FRAMING},
        {KP_SPAN("\5\0"), KP_BAD_FRAMING},
        {KP_SPAN("\4\0"), KP_BAD_FRAMING},
        {KP_SPAN("\4\6\5READY"), KP_BAD_FRAMING},
        {KP_SPAN("\2\200\0\0\0\0\0\0\0"), KP_BAD_FRAMING},
        {KP_SPAN("\4\7\5ERROR\0"), KP_PEER_REFUSED},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        reader_auto *reader = ready_reader(10);
        kp_span input = cases[i].bytes;
        assert_int_equal(kp_zmtp_read(reader, &input, NULL), cases[i].status);
        assert_int_equal(kp_zmtp_read(reader, &KP_SPAN("\0\1a"), NULL), cases[i].status);
    }
}

TEST(a_wrong_opening_is_refused)
{
    /* The signature's two ends, the version, the mechanism, and the flags of READY. */
    static const size_t places[] = {0, 9, 10, 12, 64};
    for (size_t i = 0; i < COUNT(places); i++) {
        reader_auto *reader = kp_zmtp_reader_new(10);
        kp_buffer_auto opening = {0};
        kp_zmtp_write_opening(&opening, KP_ZMTP_SUB, KP_SPAN(""));
        opening.data[places[i]] = 0;
        kp_span input = kp_buffer_span(&opening);
        assert_int_equal(kp_zmtp_read(reader, &input, NULL), KP_BAD_FRAMING);
    }
}

TEST(an_identity_is_read_up_to_its_limit)
{
    for (size_t past = 0; past < 2; past++) {
        reader_auto *reader = kp_zmtp_reader_new(10);
        kp_buffer_auto opening = {0}, identity = {0};
        add_repeated(&identity, "i", UINT8_MAX);
        kp_zmtp_write_opening(&opening, KP_ZMTP_DEALER, kp_buffer_span(&identity));
        if (past) {
            /* The last bytes of the sizes of READY and of the identity. */
            opening.data[64 + 8]++;
            memcpy(opening.data + opening.size - UINT8_MAX - 2, (char[]){1, 0}, 2);
            kp_buffer_add_text(&opening, "i");
        }
        kp_span input = kp_buffer_span(&opening);
        assert_int_equal(kp_zmtp_read(reader, &input, NULL), past ? KP_BAD_FRAMING : KP_AGAIN);
        assert_span_equal(kp_zmtp_reader_identity(reader),
                          past ? KP_SPAN("") : kp_buffer_span(&identity));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_survive_any_division_of_the_bytes),
        cmocka_unit_test(a_message_past_the_limit_is_cut_and_the_next_is_whole),
        cmocka_unit_test(frames_and_commands_stop_at_their_limits),
        cmocka_unit_test(a_ping_between_two_frames_gets_its_pong),
        cmocka_unit_test(a_breach_of_the_protocol_is_final),
        cmocka_unit_test(a_wrong_opening_is_refused),
        cmocka_unit_test(an_identity_is_read_up_to_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
