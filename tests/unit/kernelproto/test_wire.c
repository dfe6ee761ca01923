#include <sodium.h>

#include "kernelproto/wire.h"
#include "tests/unit/kernelproto/samples.h"

#define signer_auto __attribute__((cleanup(kp_signer_destroy))) kp_signer

static kp_signer *make_signer(const char *scheme, kp_span key, size_t window)
{
    kp_signer *signer = NULL;
    assert_int_equal(kp_signer_new(scheme, key, window, &signer), KP_OK);
    return signer;
}

static kp_status decode(kp_signer *signer, const kp_span *frames, size_t count)
{
    kp_message_auto *message = NULL;
    return kp_wire_decode(signer, KP_SHELL, frames, count, NULL, &message);
}

TEST(signatures_are_libsodiums_for_keys_and_messages_of_many_sizes)
{
    for (size_t round = 1; round < 300; round++) {
        kp_buffer_auto key = {0};
        kp_buffer_auto content = {0};
        add_random_bytes(&key, round);
        kp_buffer_format(&content, "{\"a\":%*d}", (int)round, 1);
        signer_auto *signer = make_signer("hmac-sha256", kp_buffer_span(&key), 0);
        kp_message_auto *message = make_message(KP_SHELL, "stream", content.data);
        kp_wire wire;
        kp_wire_encode(signer, message, &wire);
        crypto_auth_hmacsha256_state hmac;
        crypto_auth_hmacsha256_init(&hmac, (unsigned char *)key.data, key.size);
        for (size_t i = 2; i < 6; i++)
            crypto_auth_hmacsha256_update(&hmac, (const unsigned char *)wire.frames[i].data,
                                          wire.frames[i].size);
        unsigned char digest[crypto_auth_hmacsha256_BYTES];
        char hex[2 * sizeof digest + 1];
        crypto_auth_hmacsha256_final(&hmac, digest);
        sodium_bin2hex(hex, sizeof hex, digest, sizeof digest);
        assert_true(kp_span_is(wire.frames[1], hex));
    }
}

TEST(random_messages_come_back_unchanged)
{
    for (size_t round = 0; round < 600; round++) {
        kp_buffer_auto key = {0};
        add_random_bytes(&key, round / 2);
        signer_auto *signer =
            make_signer(round % 2 ? "hmac-sha512" : "hmac-sha256", kp_buffer_span(&key), 8);
        kp_message_auto *sent = make_random_message(), *received = NULL;
        kp_wire wire;
        kp_wire_encode(signer, sent, &wire);
        assert_int_equal(
            kp_wire_decode(signer, sent->channel, wire.frames, wire.count, NULL, &received), KP_OK);
        assert_same_message(sent, received);
    }
}

TEST(no_flipped_bit_and_no_truncation_passes)
{
    signer_auto *signer = make_signer("hmac-sha256", KP_SPAN("key"), 0);
    kp_message_auto *message = make_message(KP_SHELL, "execute_request", "{\"code\":\"1\"}");
    kp_wire wire;
    kp_wire_encode(signer, message, &wire);
    for (size_t i = 0; i < wire.count; i++) {
        assert_int_equal(decode(signer, wire.frames, i), KP_BAD_FRAMING);
        kp_span frame = wire.frames[i];
        kp_status refusal = i ? KP_BAD_SIGNATURE : KP_BAD_FRAMING;
        for (size_t bit = 0; bit < 8 * frame.size; bit++) {
            wire.frames[i] = exact_copy(frame);
            ((unsigned char *)wire.frames[i].data)[bit / 8] ^= (unsigned char)(1U << bit % 8);
            assert_int_equal(decode(signer, wire.frames, wire.count), refusal);
            wire.frames[i] = exact_copy((kp_span){frame.data, bit / 8});
            assert_int_equal(decode(signer, wire.frames, wire.count),
                             i == 1 && bit < 8 ? KP_UNSIGNED : refusal);
        }
        wire.frames[i] = frame;
    }
    assert_int_equal(decode(signer, wire.frames, wire.count), KP_OK);
}

TEST(a_replay_is_refused_for_a_whole_window_and_then_forgotten)
{
    enum { WINDOW = 100 };
    signer_auto *signer = make_signer("hmac-sha256", KP_SPAN("key"), WINDOW);
    kp_message *sent[3 * WINDOW];
    kp_wire wire;
    for (size_t i = 0; i < COUNT(sent); i++) {
        kp_wire_encode(signer, sent[i] = make_message(KP_SHELL, "t", "{}"), &wire);
        assert_int_equal(decode(signer, wire.frames, wire.count), KP_OK);
        assert_int_equal(decode(signer, wire.frames, wire.count), KP_REPLAYED);
        kp_wire_encode(signer, sent[i < WINDOW ? 0 : i - WINDOW], &wire);
        assert_int_equal(decode(signer, wire.frames, wire.count), KP_REPLAYED);
    }
    kp_wire_encode(signer, sent[0], &wire);
    assert_int_equal(decode(signer, wire.frames, wire.count), KP_OK);
    for (size_t i = 0; i < COUNT(sent); i++)
        kp_message_release(&sent[i]);
}

TEST(identities_and_buffers_stop_at_their_limits)
{
    signer_auto *signer = make_signer("hmac-sha256", KP_SPAN(""), 8);
    kp_span frames[KP_MAX_FRAMES + 2] = {0};
    frames[KP_MAX_IDENTITIES + 1] = KP_SPAN("<IDS|MSG>");
    frames[KP_MAX_IDENTITIES + 3] = KP_SPAN(HEADER);
    kp_message_auto *message = NULL;
    size_t identities = 0;
    assert_int_equal(
        kp_wire_decode(signer, KP_SHELL, frames + 1, KP_MAX_FRAMES, &identities, &message), KP_OK);
    assert_int_equal(identities, KP_MAX_IDENTITIES);
    assert_int_equal(message->parts.buffer_count, KP_MAX_BUFFERS);
    assert_int_equal(decode(signer, frames, KP_MAX_FRAMES), KP_TOO_LARGE);
    assert_int_equal(decode(signer, frames + 2, KP_MAX_FRAMES), KP_TOO_LARGE);
}

TEST(an_unknown_scheme_is_refused)
{
    kp_signer *signer = NULL;
    assert_int_equal(kp_signer_new("hmac-md5", KP_SPAN("key"), 0, &signer), KP_BAD_SCHEME);
    assert_null(signer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_are_libsodiums_for_keys_and_messages_of_many_sizes),
        cmocka_unit_test(random_messages_come_back_unchanged),
        cmocka_unit_test(no_flipped_bit_and_no_truncation_passes),
        cmocka_unit_test(a_replay_is_refused_for_a_whole_window_and_then_forgotten),
        cmocka_unit_test(identities_and_buffers_stop_at_their_limits),
        cmocka_unit_test(an_unknown_scheme_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
