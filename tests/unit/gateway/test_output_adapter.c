#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "gateway/output/adapter.h"
#include "kernelproto/framing.h"
#include "kernelproto/rawjson.h"

#define TORNADO_LIMIT ((size_t)10 << 20)
#define MAX_SENT 16
#define IMAGE                                                                                      \
    "\"_model_module\":\"@jupyter-widgets/controls\",\"_model_name\":\"ImageModel\","              \
    "\"_view_name\":\"ImageView\",\"format\":\"png\""

static gw_adapter adapter;
static kp_message *sent[MAX_SENT];
static size_t sent_count;

static void forget_sent(void)
{
    while (sent_count)
        kp_message_release(&sent[--sent_count]);
}

static int reset(void **state)
{
    (void)state;
    forget_sent();
    gw_adapter_release(&adapter);
    adapter.enabled = true;
    return 0;
}

static bool take(void *context, kp_message *message)
{
    (void)context;
    static kp_layout layout;
    assert_int_equal(kp_framing_lay_out(KP_FRAMING_LEGACY, message, &layout), KP_OK);
    assert_true(!layout.binary && layout.size <= TORNADO_LIMIT && sent_count < MAX_SENT);
    assert_string_equal(message->parent.id, "cell");
    sent[sent_count++] = kp_message_hold(message);
    return true;
}

static void adapt(const char *type, const kp_buffer *content, kp_span buffer)
{
    kp_buffer_auto header = {0};
    kp_buffer_format(&header, "{\"msg_id\":\"id\",\"msg_type\":\"%s\"}", type);
    kp_parts parts = {kp_buffer_span(&header),
                      KP_SPAN("{\"msg_id\":\"cell\"}"),
                      KP_SPAN("{}"),
                      kp_buffer_span(content),
                      &buffer,
                      buffer.data != NULL};
    kp_message_auto *message = NULL;
    assert_int_equal(kp_message_new(KP_IOPUB, &parts, &message), KP_OK);
    forget_sent();
    assert_true(gw_adapter_send(&adapter, message, &(gw_sink){take, NULL}));
}

static void send_repeated(const char *type, const char *start, const char *part, size_t count,
                          const char *end)
{
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, start);
    for (size_t i = 0; i < count; i++)
        kp_buffer_add_text(&content, part);
    kp_buffer_add_text(&content, end);
    adapt(type, &content, (kp_span){0});
}

static void update(const char *id, const char *members, kp_span value)
{
    kp_buffer_auto content = {0};
    kp_buffer_format(&content,
                     "{\"comm_id\":\"%s\",\"data\":{\"state\":{%s},\"buffer_paths\":[%s]}}", id,
                     members, value.data ? "[\"value\"]" : "");
    adapt("comm_msg", &content, value);
}

static bool has(size_t index, const char *text)
{
    assert_true(index < sent_count);
    kp_span content = sent[index]->parts.content;
    return memmem(content.data, content.size, text, strlen(text));
}

static void only_tornado_without_the_subprotocol_needs_it(void **state)
{
    (void)state;
    assert_true(gw_adapter_is_needed("Tornado/6.5", false));
    assert_false(gw_adapter_is_needed("Tornado/6.5", true));
    assert_false(gw_adapter_is_needed("Mozilla/5.0", false));
    assert_false(gw_adapter_is_needed(NULL, false));
}

static void a_message_is_whole_up_to_the_limit(void **state)
{
    (void)state;
    const char *start = "{\"data\":{\"text/plain\":\"", *end = "\"}}";
    send_repeated("display_data", start, "x", 0, end);
    size_t room = GW_ADAPTER_MAX_BYTES - sent[0]->size;
    send_repeated("display_data", start, "x", room, end);
    assert_true(sent_count == 1 && sent[0]->size == GW_ADAPTER_MAX_BYTES);
    send_repeated("display_data", start, "x", room + 1, end);
    assert_int_equal(sent_count, 2);
}

static void long_text_arrives_whole_in_pieces(void **state)
{
    (void)state;
    send_repeated("execute_result", "{\"execution_count\":3,\"data\":{\"text/plain\":\"",
                  "é\\u0001", 2000000, "\"}}");
    assert_true(kp_message_is(sent[0], "execute_result") && has(0, "\"execution_count\":3"));
    kp_buffer_auto text = {0};
    for (size_t i = 0; i < sent_count; i++)
        assert_true(kp_json_read_string(
            &text, kp_json_get(kp_json_get(sent[i]->parts.content, "data"), "text/plain")));
    assert_int_equal(text.size, 2000000 * strlen("é\1"));
    for (size_t at = 0; at < text.size; at += strlen("é\1"))
        assert_true(!memcmp(text.data + at, "é\1", strlen("é\1")));
}

static void markup_that_grows_when_escaped_still_fits(void **state)
{
    (void)state;
    send_repeated("display_data", "{\"data\":{\"text/html\":\"", "\\\"", 6000000, "\"}}");
    assert_int_equal(sent_count, 6);
    assert_true(has(0, "Loading a large output") && has(5, "plaintext hidden"));
    send_repeated("display_data", "{\"data\":{\"text/html\":\"", "&", 13000000, "\"}}");
    assert_true(sent_count == 2 && has(0, "13000002 bytes were left out") && has(1, "text/plain"));
}

static void what_cannot_be_cut_in_pieces_is_named(void **state)
{
    (void)state;
    send_repeated("update_display_data", "{\"data\":{\"text/plain\":\"a\",\"image/png\":\"", "A",
                  11000000, "\"}}");
    assert_true(sent_count == 2 && kp_message_is(sent[0], "stream") && has(0, "11000002 bytes"));
    assert_true(kp_span_is(sent[1]->parts.content, "{\"data\":{\"text/plain\":\"a\"}}"));
    send_repeated("error", "{\"ename\":\"E\",\"evalue\":\"start", "x", 11000000, "\"}");
    assert_true(has(1, "{\"ename\":\"E\",\"evalue\":\"startxx") && has(1, "were left out"));
    send_repeated("complete_reply", "{\"status\":\"ok\",\"matches\":[", "\"abcdefg\",", 1100000,
                  "\"\"]}");
    assert_true(kp_span_is(sent[1]->parts.content, "{\"status\":\"ok\",\"matches\":[]}"));
}

static void an_image_becomes_html_and_follows_changes(void **state)
{
    (void)state;
    update("a", IMAGE, KP_SPAN("abc"));
    assert_true(sent_count == 1 && has(0, "HTMLModel") && has(0, "HTMLView"));
    assert_true(has(0, "src=\\\"data:image/png;base64,YWJj\\\">") && has(0, "\"buffer_paths\":[]"));
    update("a", "\"width\":\"1\\\" onload=\\\"\"", (kp_span){0});
    assert_true(has(0, "YWJj\\\" width=\\\"1&quot; onload=&quot;\\\">"));
    update("a", "\"format\":\"url\"", KP_SPAN("https://a/\""));
    assert_true(has(0, "src=\\\"https://a/&quot;\\\""));
    update("a", "\"tooltip\":\"b\"", (kp_span){0});
    assert_false(has(0, "value"));
    send_repeated("comm_close", "{\"comm_id\":\"a\"}", "", 0, "");
    assert_true(!adapter.media_bytes && !json_object_size(adapter.media));
}

static void an_image_from_before_a_restart_is_known_by_its_bytes(void **state)
{
    (void)state;
    update("a", "", KP_SPAN("GIF89a"));
    assert_true(sent_count == 1 && has(0, "<img"));
}

static void kept_and_shown_values_have_limits(void **state)
{
    (void)state;
    static char bytes[GW_ADAPTER_MAX_VALUE_BYTES + 1];
    update("a", IMAGE, (kp_span){bytes, sizeof bytes});
    assert_true(sent_count == 1 && has(0, "value was left out"));
    for (char id[] = "a"; id[0] < 'f'; id[0]++) {
        update(id, IMAGE, (kp_span){bytes, sizeof bytes - 1});
        assert_true(sent_count == 1 && has(0, "<img"));
    }
    assert_in_range(adapter.media_bytes, 1, GW_ADAPTER_MAX_MEDIA_BYTES);
}

static void other_buffers_are_named_once_in_a_cell(void **state)
{
    (void)state;
    update("a", "\"b\":1", KP_SPAN("\xFF"));
    assert_true(sent_count == 2 && has(0, "binary data") &&
                has(1, "{\"b\":1},\"buffer_paths\":[]"));
    update("a", "\"b\":2", KP_SPAN("\xFF"));
    assert_true(sent_count == 1 && has(0, "{\"b\":2}"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, reset, reset)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_tornado_without_the_subprotocol_needs_it),
        TEST(a_message_is_whole_up_to_the_limit),
        TEST(long_text_arrives_whole_in_pieces),
        TEST(markup_that_grows_when_escaped_still_fits),
        TEST(what_cannot_be_cut_in_pieces_is_named),
        TEST(an_image_becomes_html_and_follows_changes),
        TEST(an_image_from_before_a_restart_is_known_by_its_bytes),
        TEST(kept_and_shown_values_have_limits),
        TEST(other_buffers_are_named_once_in_a_cell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
