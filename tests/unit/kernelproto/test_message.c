#include "kernelproto/connection.h"
#include "tests/unit/kernelproto/samples.h"

static kp_status status_of(const kp_parts *parts)
{
    kp_message_auto *message = NULL;
    kp_status status = kp_message_new(KP_SHELL, parts, &message);
    assert_int_equal(message != NULL, status == KP_OK);
    return status;
}

TEST(a_header_needs_an_id_and_a_type)
{
    static const char *const headers[] = {
        "",
        "{\"msg_id\":\"1\"}",
        "{\"msg_id\":\"\",\"msg_type\":\"t\"}",
        "{\"msg_id\":1,\"msg_type\":\"t\"}",
        "{\"msg_id\":\"1\",\"msg_type\":\"t\\u0000x\"}",
        "{\"msg_id\":\"1\",\"msg_type\":\"t\",\"session\":[]}",
    };
    for (size_t i = 0; i < COUNT(headers); i++)
        assert_int_equal(status_of(&(kp_parts){.header = kp_span_of(headers[i])}), KP_BAD_HEADER);
    assert_int_equal(status_of(&(kp_parts){.header = KP_SPAN(HEADER), .content = KP_SPAN("[]")}),
                     KP_BAD_JSON);
}

TEST(lax_parts_become_strict_objects)
{
    kp_parts parts = {.header = KP_SPAN(HEADER),
                      .parent = KP_SPAN("{\"msg_id\":7,\"session\":\"s\"}"),
                      .metadata = KP_SPAN("null"),
                      .content = KP_SPAN(" {\"x\":NaN}\n")};
    kp_message_auto *message = NULL;
    assert_int_equal(kp_message_new(KP_IOPUB, &parts, &message), KP_OK);
    assert_span_equal(message->parts.metadata, KP_SPAN("{}"));
    assert_span_equal(message->parts.content, KP_SPAN("{\"x\":null}"));
    assert_string_equal(message->parent.id, "");
    assert_string_equal(message->parent.session, "s");
    kp_message *held = kp_message_hold(message);
    kp_message_release(&held);
    assert_true(kp_message_is(message, "t"));
}

TEST(names_headers_and_buffers_stop_at_their_limits)
{
    static const kp_span buffers[KP_MAX_BUFFERS + 1];
    for (size_t past = 0; past < 2; past++) {
        kp_buffer_auto named = {0}, padded = {0};
        kp_buffer_format(&named, "{\"msg_id\":\"%*d\",\"msg_type\":\"t\"}",
                         KP_MAX_NAME_BYTES + (int)past, 1);
        assert_int_equal(status_of(&(kp_parts){.header = kp_buffer_span(&named)}),
                         past ? KP_BAD_HEADER : KP_OK);
        kp_buffer_format(&padded, "%*s", (int)(KP_MAX_HEADER_BYTES + past), HEADER);
        const kp_parts large[] = {
            {.header = kp_buffer_span(&padded)},
            {.header = KP_SPAN(HEADER), .parent = kp_buffer_span(&padded)},
            {.header = KP_SPAN(HEADER), .buffers = buffers, .buffer_count = KP_MAX_BUFFERS + past},
        };
        for (size_t i = 0; i < COUNT(large); i++)
            assert_int_equal(status_of(&large[i]), past ? KP_TOO_LARGE : KP_OK);
    }
}

TEST(dates_have_a_fraction_and_stay_in_range)
{
    char date[KP_DATE_SIZE];
    kp_date_format(1767323045000000, date);
    assert_string_equal(date, "2026-01-02T03:04:05.000000Z");
    kp_date_format(-1, date);
    assert_string_equal(date, "1969-12-31T23:59:59.999999Z");
    kp_date_format(INT64_MIN, date);
    assert_string_equal(date, "0001-01-01T00:00:00.000000Z");
    kp_date_format(INT64_MAX, date);
    assert_string_equal(date, "9999-12-31T23:59:59.999999Z");
}

TEST(the_pieces_of_a_stream_add_up_to_it)
{
    for (int round = 0; round < 300; round++) {
        kp_buffer_auto text = {0}, json = {0}, content = {0}, joined = {0};
        add_random_text(&text, draw(50));
        kp_json_write_string(&json, kp_buffer_span(&text));
        kp_buffer_add_text(&content, "{\"text\":");
        (round % 2 ? kp_json_write_ascii : kp_buffer_add)(&content, kp_buffer_span(&json));
        kp_buffer_add_text(&content, ",\"name\":\"stderr\"}");
        kp_message_auto *stream = make_message(KP_IOPUB, "stream", content.data);
        size_t limit = draw(30), cursor = 0;
        for (kp_message *piece = NULL;; kp_message_release(&piece)) {
            assert_int_equal(kp_message_split(stream, limit, &cursor, &piece), KP_OK);
            if (!piece)
                break;
            kp_span part = kp_json_get(piece->parts.content, "text");
            assert_in_range(part.size - 2, 0, limit > 12 ? limit : 12);
            assert_true(kp_json_is(kp_json_get(piece->parts.content, "name"), "stderr"));
            assert_string_not_equal(piece->self.id, stream->self.id);
            assert_string_equal(piece->self.session, "s");
            kp_json_read_string(&joined, part);
        }
        assert_span_equal(kp_buffer_span(&joined), kp_buffer_span(&text));
    }
}

#define PORTS "{\"shell_port\":1,\"iopub_port\":2,\"stdin_port\":3,\"control_port\":4,\"hb_port\":5"

TEST(a_connection_file_is_read_back_as_written)
{
    kp_connection first, second;
    kp_span text = KP_SPAN("\xEF\xBB\xBF" PORTS ",\"key\":\"\\u00e9\\\"\",\"ip\":\"::1\"}\r\n");
    assert_int_equal(kp_connection_parse(text, &first), KP_OK);
    kp_buffer_auto written = {0};
    kp_connection_write(&first, "python3", &written);
    kp_connection_release(&first);
    for (size_t size = 0; size < written.size; size++)
        assert_int_equal(kp_connection_parse(exact_copy((kp_span){written.data, size}), &second),
                         KP_BAD_CONNECTION_FILE);
    assert_int_equal(kp_connection_parse(kp_buffer_span(&written), &second), KP_OK);
    assert_holds(&second.key, "é\"");
    assert_string_equal(second.scheme, "hmac-sha256");
    char endpoint[KP_ENDPOINT_SIZE];
    kp_connection_endpoint(&second, KP_CONTROL, endpoint);
    assert_string_equal(endpoint, "tcp://[::1]:4");
    kp_connection_release(&second);
}

static kp_status status_of_file(const char *members, size_t size)
{
    kp_buffer_auto text = {0};
    kp_buffer_format(&text, PORTS "%s}", members);
    add_repeated(&text, " ", size ? size - text.size : 0);
    kp_connection connection = {0};
    kp_status status = kp_connection_parse(kp_buffer_span(&text), &connection);
    kp_connection_release(&connection);
    return status;
}

TEST(a_connection_file_is_checked)
{
    static const char *const refused[] = {
        "",
        ",\"key\":null",
        ",\"key\":\"\",\"hb_port\":0",
        ",\"key\":\"\",\"hb_port\":65536",
        ",\"key\":\"\",\"transport\":\"udp\"",
        ",\"key\":\"\",\"ip\":\"\"",
    };
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_int_equal(status_of_file(refused[i], 0), KP_BAD_CONNECTION_FILE);
    assert_int_equal(status_of_file(",\"key\":\"\",\"signature_scheme\":\"hmac-md5\"", 0),
                     KP_BAD_SCHEME);
    const char *good = ",\"key\":\"\",\"hb_port\":65535";
    assert_int_equal(status_of_file(good, KP_MAX_CONNECTION_FILE_BYTES), KP_OK);
    assert_int_equal(status_of_file(good, KP_MAX_CONNECTION_FILE_BYTES + 1), KP_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_needs_an_id_and_a_type),
        cmocka_unit_test(lax_parts_become_strict_objects),
        cmocka_unit_test(names_headers_and_buffers_stop_at_their_limits),
        cmocka_unit_test(dates_have_a_fraction_and_stay_in_range),
        cmocka_unit_test(the_pieces_of_a_stream_add_up_to_it),
        cmocka_unit_test(a_connection_file_is_read_back_as_written),
        cmocka_unit_test(a_connection_file_is_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
