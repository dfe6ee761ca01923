#include "kernelproto/framing.h"
#include "tests/unit/kernelproto/samples.h"

static kp_status decode(kp_framing framing, kp_span payload, bool binary)
{
    kp_message_auto *message = NULL;
    return kp_framing_decode(framing, exact_copy(payload), binary, &message);
}

static void assert_round_trip(const kp_message *sent)
{
    for (kp_framing framing = KP_FRAMING_LEGACY; framing <= KP_FRAMING_V1; framing++) {
        kp_buffer_auto payload = {0};
        kp_message_auto *received = NULL;
        bool binary = false;
        assert_int_equal(kp_framing_encode(framing, sent, &payload, &binary), KP_OK);
        assert_int_equal(binary, framing == KP_FRAMING_V1 || sent->parts.buffer_count);
        assert_int_equal(
            kp_framing_decode(framing, exact_copy(kp_buffer_span(&payload)), binary, &received),
            KP_OK);
        assert_same_message(sent, received);
    }
}

TEST(random_messages_come_back_unchanged)
{
    for (int round = 0; round < 1000; round++) {
        kp_message_auto *sent = make_random_message();
        assert_round_trip(sent);
    }
}

/* The legacy form does not say where its last buffer ends. */
TEST(every_truncation_before_the_last_buffer_is_refused)
{
    for (int round = 0; round < 40; round++) {
        kp_framing framing = round % 2 ? KP_FRAMING_V1 : KP_FRAMING_LEGACY;
        kp_message_auto *message = make_random_message();
        kp_buffer_auto payload = {0};
        bool binary = false;
        assert_int_equal(kp_framing_encode(framing, message, &payload, &binary), KP_OK);
        size_t needed = payload.size;
        if (framing == KP_FRAMING_LEGACY && binary)
            needed -= message->parts.buffers[message->parts.buffer_count - 1].size;
        for (size_t size = 0; size < needed; size++)
            assert_int_not_equal(decode(framing, (kp_span){payload.data, size}, binary), KP_OK);
    }
}

TEST(buffers_stop_at_their_limit)
{
    static const kp_span buffers[KP_MAX_BUFFERS];
    kp_parts parts = {
        .header = KP_SPAN(HEADER), .buffers = buffers, .buffer_count = COUNT(buffers)};
    kp_message_auto *message = NULL;
    assert_int_equal(kp_message_new(KP_SHELL, &parts, &message), KP_OK);
    assert_round_trip(message);
    for (kp_framing framing = KP_FRAMING_LEGACY; framing <= KP_FRAMING_V1; framing++) {
        kp_buffer_auto payload = {0};
        assert_int_equal(kp_framing_encode(framing, message, &payload, &(bool){0}), KP_OK);
        payload.data[framing == KP_FRAMING_V1 ? 0 : 3]++;
        assert_int_equal(decode(framing, kp_buffer_span(&payload), true), KP_TOO_LARGE);
    }
}

TEST(offsets_out_of_order_or_range_are_refused)
{
    kp_message_auto *message = make_message(KP_SHELL, "t", "{}");
    kp_buffer_auto payload = {0};
    assert_int_equal(kp_framing_encode(KP_FRAMING_V1, message, &payload, &(bool){0}), KP_OK);
    const uint64_t wrong[] = {0, 5, payload.size + 1, UINT64_MAX};
    for (size_t slot = 0; slot < 7; slot++) {
        uint64_t *offset = (uint64_t *)payload.data + slot, right = *offset;
        for (size_t i = 0; i < COUNT(wrong); i++) {
            *offset = wrong[i];
            assert_int_equal(decode(KP_FRAMING_V1, kp_buffer_span(&payload), true), KP_BAD_FRAMING);
        }
        *offset = right;
    }
    assert_int_equal(decode(KP_FRAMING_V1, kp_buffer_span(&payload), false), KP_BAD_FRAMING);
}

TEST(the_channel_is_shell_unless_it_is_named)
{
    kp_message_auto *message = NULL;
    assert_int_equal(
        kp_framing_decode(KP_FRAMING_LEGACY, KP_SPAN("{\"header\":" HEADER "}"), false, &message),
        KP_OK);
    assert_int_equal(message->channel, KP_SHELL);
    static const char *const refused[] = {"\"hb\"", "\"\"", "\"shell\\u0000\"", "0"};
    for (size_t i = 0; i < COUNT(refused); i++) {
        kp_buffer_auto text = {0};
        kp_buffer_format(&text, "{\"header\":" HEADER ",\"channel\":%s}", refused[i]);
        assert_int_equal(decode(KP_FRAMING_LEGACY, kp_buffer_span(&text), false), KP_BAD_CHANNEL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_messages_come_back_unchanged),
        cmocka_unit_test(every_truncation_before_the_last_buffer_is_refused),
        cmocka_unit_test(buffers_stop_at_their_limit),
        cmocka_unit_test(offsets_out_of_order_or_range_are_refused),
        cmocka_unit_test(the_channel_is_shell_unless_it_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
