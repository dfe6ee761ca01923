#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "gateway/base/media.h"
#include "gateway/doors/mcp/content.h"
#include "gateway/net/jsonrpc/rpc.h"

#define content_auto __attribute__((cleanup(gw_mcp_content_release))) gw_mcp_content

static int fault_of(kp_span text)
{
    kp_buffer_auto storage = {0};
    gw_mcp_message message;
    gw_mcp_fault fault = {0};
    return gw_mcp_parse(text, &storage, &message, &fault) ? 0 : fault.code;
}

static void a_message_cut_short_is_a_parse_error(void **state)
{
    (void)state;
    kp_span whole = KP_SPAN("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\",\"params\":{}}");
    for (size_t size = 0; size < whole.size; size++)
        assert_int_equal(fault_of(kp_span_slice(whole, 0, size)), GW_MCP_PARSE_ERROR);
    assert_int_equal(fault_of(whole), 0);
}

static void an_id_has_a_limit(void **state)
{
    (void)state;
    for (int size = GW_MCP_MAX_ID_BYTES; size <= GW_MCP_MAX_ID_BYTES + 1; size++) {
        kp_buffer_auto text = {0};
        kp_buffer_format(&text, "{\"jsonrpc\":\"2.0\",\"method\":\"ping\",\"id\":1%0*d}", size - 1,
                         0);
        assert_int_equal(fault_of(kp_buffer_span(&text)),
                         size > GW_MCP_MAX_ID_BYTES ? GW_MCP_INVALID_REQUEST : 0);
    }
}

static void a_method_cannot_split_a_header(void **state)
{
    (void)state;
    assert_int_equal(fault_of(KP_SPAN("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"a\\r\\nb:c\"}")),
                     GW_MCP_INVALID_REQUEST);
}

static void ids_are_compared_by_type_and_value(void **state)
{
    (void)state;
    assert_true(gw_mcp_same_id(KP_SPAN("\"a\""), KP_SPAN("\"\\u0061\"")));
    assert_false(gw_mcp_same_id(KP_SPAN("1"), KP_SPAN("\"1\"")));
    assert_false(gw_mcp_same_id(KP_SPAN("\"1\""), KP_SPAN("1")));
    assert_false(gw_mcp_same_id(KP_SPAN(""), KP_SPAN("")));
}

/* A cell that shows `count` PNG files of `size` bytes, each `width` pixels wide. */
static void add_images(gw_mcp_content *content, size_t count, size_t size, unsigned width)
{
    kp_buffer_auto png = {0}, result = {0};
    kp_buffer_add(&png, KP_SPAN("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0"));
    kp_buffer_add(&png, (kp_span){(char[]){(char)(width >> 8), (char)width, 0, 0, 0, 1}, 6});
    kp_buffer_format(&png, "%*s", (int)(size - png.size), "");
    kp_buffer_add_text(&result, "{\"status\":\"ok\",\"outputs\":[");
    for (size_t i = 0; i < count; i++) {
        kp_buffer_format(&result, "%s{\"data\":{\"image/png\":\"", i ? "," : "");
        gw_base64_write(kp_buffer_span(&png), &result);
        kp_buffer_add_text(&result, "\"}}");
    }
    kp_buffer_add_text(&result, "]}");
    gw_mcp_content_add_cell(content, kp_buffer_span(&result), 1);
}

static void images_past_a_limit_are_named_and_left_out(void **state)
{
    (void)state;
    static const struct {
        size_t count, size;
        unsigned width;
        size_t shown;
    } cases[] = {{GW_MCP_MAX_IMAGES, 99, 1, GW_MCP_MAX_IMAGES},
                 {GW_MCP_MAX_IMAGES + 1, 99, 1, GW_MCP_MAX_IMAGES},
                 {2, GW_MCP_BINARY_BYTES / 2, 1, 2},
                 {2, GW_MCP_BINARY_BYTES / 2 + 1, 1, 1},
                 {1, 99, 8000, 1},
                 {1, 99, 8001, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        content_auto content = {0};
        add_images(&content, cases[i].count, cases[i].size, cases[i].width);
        assert_int_equal(content.image_count, cases[i].shown);
        assert_int_equal(!strstr(content.text.data, "not shown"), cases[i].count == cases[i].shown);
    }
}

static void what_only_claims_to_be_an_image_is_not_attached(void **state)
{
    (void)state;
    content_auto content = {0};
    gw_mcp_content_add_cell(&content,
                            KP_SPAN("{\"outputs\":[{\"data\":{\"image/png\":\"aGVsbG8=\"}}]}"), 1);
    assert_int_equal(content.attachments.size, 0);
    assert_non_null(strstr(content.text.data, "not shown"));
}

static void the_largest_result_fits_in_one_event(void **state)
{
    (void)state;
    content_auto content = {0};
    kp_buffer_auto noise = {0}, result = {0}, members = {0};
    for (size_t i = 0; i < 2 * GW_MCP_TEXT_BYTES; i++)
        kp_buffer_add_text(&noise, "\\u0001");
    kp_buffer_format(&result, "{\"outputs\":[{\"text\":\"%s\"}],\"error\":{\"traceback\":\"%s\"}}",
                     noise.data, noise.data);
    add_images(&content, 1, GW_MCP_BINARY_BYTES, 1);
    gw_mcp_content_add_cell(&content, kp_buffer_span(&result), 1);
    gw_mcp_content_write(&content, &members);
    assert_in_range(members.size, 900000, 1000000);
}

static void a_progress_bar_leaves_its_last_state(void **state)
{
    (void)state;
    content_auto content = {0};
    gw_mcp_content_add_cell(&content,
                            KP_SPAN("{\"status\":\"ok\",\"outputs\":[{\"name\":\"stdout\",\"text\":"
                                    "\"a\\r\\n\\r1%\\r\\u001b[1m100%\\u001b[0m\\nb\\n\"}]}"),
                            1);
    assert_string_equal(content.text.data, "a\r\n100%\nb\n");
}

static void base64_is_read_with_or_without_padding(void **state)
{
    (void)state;
    kp_buffer_auto out = {0};
    assert_true(gw_base64_read(KP_SPAN("aG\nk=\n"), &out));
    assert_true(gw_base64_read(KP_SPAN("IQ"), &out));
    assert_false(gw_base64_read(KP_SPAN("aGk*"), &out));
    assert_string_equal(out.data, "hi!");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_cut_short_is_a_parse_error),
        cmocka_unit_test(an_id_has_a_limit),
        cmocka_unit_test(a_method_cannot_split_a_header),
        cmocka_unit_test(ids_are_compared_by_type_and_value),
        cmocka_unit_test(images_past_a_limit_are_named_and_left_out),
        cmocka_unit_test(what_only_claims_to_be_an_image_is_not_attached),
        cmocka_unit_test(the_largest_result_fits_in_one_event),
        cmocka_unit_test(a_progress_bar_leaves_its_last_state),
        cmocka_unit_test(base64_is_read_with_or_without_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
