#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <gumbo.h>
#include <string.h>

#include "gateway/output/edit.h"
#include "gateway/output/filter.h"
#include "gateway/output/frame.h"
#include "gateway/output/html.h"
#include "gateway/output/markdown.h"
#include "kernelproto/rawjson.h"

#define ACTIVE "<img src=x onerror=run()>"
#define MARKED "<\u2060img src=x onerror=run()>"
#define FRAME "<iframe sandbox=\\\"allow-scripts\\\""
#define COUNT(list) (sizeof(list) / sizeof *(list))

static kp_message *make(const char *type, const char *content)
{
    kp_draft draft = {strstr(type, "_reply") ? KP_SHELL : KP_IOPUB, type, "session", 0,
                      .content = kp_span_of(content)};
    kp_message *message = NULL;
    assert_int_equal(kp_message_compose(&draft, &message), KP_OK);
    return message;
}

static gw_output_hints hints;
static kp_buffer result;

static int clean_up(void **state)
{
    (void)state;
    gw_output_hints_release(&hints);
    kp_buffer_release(&result);
    return 0;
}

/* The filtered content, until the next call. */
static const char *filter(const char *type, const char *content)
{
    kp_message_auto *message = make(type, content);
    kp_message_auto *filtered = gw_output_filter(message, &hints, 0);
    assert_string_equal(filtered->self.id, message->self.id);
    kp_buffer_release(&result);
    kp_buffer_add(&result, filtered->parts.content);
    return result.data;
}

static const char *show(const char *mime_type, const char *text)
{
    kp_buffer_auto content = {0};
    kp_buffer_format(&content, "{\"data\":{\"%s\":", mime_type);
    kp_json_write_string(&content, kp_span_of(text));
    kp_buffer_add_text(&content, "}}");
    return filter("display_data", content.data);
}

static void expect(const char *text, const char *present, const char *absent)
{
    if (!strstr(text, present) || strstr(text, absent))
        fail_msg("%.2000s should have %s, and not %s", text, present, absent);
}

static bool is_inert(const char *html)
{
    return gw_html_is_inert(kp_span_of(html), &(gw_budget){0});
}

static bool repeated_is_inert(const char *start, const char *part, size_t count, const char *end)
{
    kp_buffer_auto html = {0};
    kp_buffer_add_text(&html, start);
    for (size_t i = 0; i < count; i++)
        kp_buffer_add_text(&html, part);
    kp_buffer_add_text(&html, end);
    return is_inert(html.data);
}

static void ordinary_markup_is_inert(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "",
        "1 < 2 & 3 > 2",
        "<style scoped>.a th {text-align: right}</style><table border=\"1\"><tr><td>&lt;b></table>",
        "<A HREF='https://example.org/a?b&amp;c' target=_blank>link</A><!-- comment -->",
        "<p><b><i>left open<p>and copied",
        "<img src=\"data:image/png;base64,AAAA\"><video controls src=a.mp4></video>",
        ("<?xml version=\"1.0\"?><svg xmlns=\"http://www.w3.org/2000/svg\"><title>a</title>"
         "<g clip-path=\"url(#p)\"><use xlink:href=\"#m\"/></g></svg>"),
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (!is_inert(cases[i]))
            fail_msg("%s", cases[i]);
}

static void whatever_is_off_the_list_is_active(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "<script>run()</script>",
        "<ScRiPt\n>run()</script>",
        ACTIVE,
        "<b><i>after plain tags</i></b>" ACTIVE "<b><i>",
        "<svg/onload=run()>",
        "<body onload=run()>",
        "<p><body onload=run()>",
        "<a href=\" java&#9;script:run()\">",
        "<a href=javascript&colon;run()>",
        "<a href=\"data:text/html,x\">",
        "<svg><a xlink:href=\"javascript:run()\">",
        "<svg><use href=\"data:image/svg+xml,x#a\"/>",
        "<svg><set attributeName=href to=javascript:run() />",
        "<span data-commandlinker-command=\"terminal:create-new\">",
        "<iframe srcdoc=x></iframe>",
        "<iframe sandbox=\"allow-scripts allow-same-origin\" srcdoc=x></iframe>",
        "<form action=/api><input type=submit>",
        "<base href=//example.org>",
        "<style>@import '//example.org';</style>",
        "<style>a{}</stylex><b><b>@import '//example.org';",
        "<p style=\"background:\\75rl(//example.org)\">",
        /* Each is harmless as the parser reads it, and not in some other context. */
        "<td onclick=run()>",
        "<!--" ACTIVE "-->",
        "<style>" ACTIVE "</style>",
        "<p title=\"" ACTIVE "\">",
        "<p title=\"<b><b>\" onclick=run()>",
        "<img onerror=run() src=x ",
        "<!DOCTYPE svg [<!ENTITY a \"&#60;script\">]><svg>&a;</svg>",
        "<?xml-stylesheet href=\"a.xsl\"?><svg/>",
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (is_inert(cases[i]))
            fail_msg("%s", cases[i]);
}

static void depth_and_size_have_limits(void **state)
{
    (void)state;
    /* The parser adds <html> and <body>, and counts from zero. */
    assert_true(repeated_is_inert("", "<div id=a>", GW_HTML_MAX_DEPTH - 1, ""));
    assert_false(repeated_is_inert("", "<div id=a>", GW_HTML_MAX_DEPTH, ""));
    /* It would take the parser minutes. */
    assert_false(repeated_is_inert("", "<div id=a>", GW_BUDGET_TEXT_BYTES / 10, ""));
    assert_true(repeated_is_inert("<p id=a>", "x", GW_BUDGET_TEXT_BYTES - 8, ""));
    assert_false(repeated_is_inert("<p id=a>", "x", GW_BUDGET_TEXT_BYTES - 7, ""));
}

static void a_plain_table_is_inert_at_any_size(void **state)
{
    (void)state;
    const char *start = "<table class=a>", *row = "<tr><td>1</td></tr>";
    assert_true(repeated_is_inert(start, row, GW_BUDGET_TEXT_BYTES / 10, "</table>"));
    assert_false(repeated_is_inert(start, row, GW_BUDGET_TEXT_BYTES / 10, ACTIVE));
}

static bool break_an_assertion_of_the_parser(void *context)
{
    (void)context;
    gumbo_normalized_tagname((GumboTag)(GUMBO_TAG_LAST + 1));
    return true;
}

static void a_failed_assertion_only_stops_the_job(void **state)
{
    (void)state;
    assert_false(gw_budget_run(&(gw_budget){0}, 0, break_an_assertion_of_the_parser, NULL));
}

static void an_inert_message_is_not_copied(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"stream", "{\"name\":\"stdout\",\"text\":\"" ACTIVE "\"}"},
        {"execute_reply", "{\"status\":\"ok\",\"payload\":[],\"user_expressions\":{}}"},
        {"execute_result", "{\"data\": {\"text/plain\":\"" ACTIVE "\", \"text/html\":\"<b>\"}}"},
        {"display_data",
         "{\"data\":{\"text/markdown\":\"# a\\n$0<x<1$ [b](https://example.org)\"}}"},
        {"display_data", "{\"data\":{\"text/latex\":\"$a<b$\",\"application/json\":[1.10]}}"},
        {"comm_msg", "{\"data\":{\"state\":{\"value\":\"<b>a</b>\"},\"buffer_paths\":[]}}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_message_auto *message = make(cases[i][0], cases[i][1]);
        kp_message_auto *filtered = gw_output_filter(message, &hints, 0);
        assert_ptr_equal(filtered, message);
    }
}

static void every_bundle_is_filtered(void **state)
{
    (void)state;
#define BUNDLE "{\"data\":{\"text/html\":\"" ACTIVE "\"}}"
    static const char *const cases[][2] = {
        {"display_data", BUNDLE},
        {"update_display_data", BUNDLE},
        {"execute_result", BUNDLE},
        {"pyout", BUNDLE},
        {"inspect_reply", BUNDLE},
        {"execute_reply", "{\"payload\":[" BUNDLE "]}"},
        {"execute_reply", "{\"user_expressions\":{\"a\":" BUNDLE "}}"},
        {"execute_reply", "{\"user_variables\":{\"a\":" BUNDLE "}}"},
        {"debug_reply", "{\"body\":" BUNDLE "}"},
        {"comm_msg", "{\"data\":{\"state\":{\"outputs\":[" BUNDLE "]}}}"},
        {"comm_msg", "{\"data\":{\"states\":{\"a\":{\"state\":{\"outputs\":[" BUNDLE "]}}}}}"},
        {"display_data", "{\"d\\u0061ta\":{\"text\\/HTML\":[\"<img src=x on\",\"error=run()>\"]}}"},
        {"display_data",
         "{\"data\":{\"text/html\":\"" ACTIVE "\",\"text/html\":\"\"},\"data\":{}}"},
        {"display_data", "{\"data\":{\"image/svg+xml\":\"" ACTIVE "\"}}"},
        {"display_data", "{\"data\":{\"text/markdown\":\"" ACTIVE "\"}}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect(filter(cases[i][0], cases[i][1]), FRAME, "<img");
}

static void a_script_becomes_a_note(void **state)
{
    (void)state;
    static const char *const types[] = {"application/javascript", "text/JavaScript; charset=utf-8",
                                        "application/ecmascript", "application/vnd.vega.v5+json"};
    for (size_t i = 0; i < COUNT(types); i++)
        expect(show(types[i], "run()"), "{\"data\":{\"text/plain\":\"[cellgate: a script", "run()");
    expect(
        filter(
            "display_data",
            "{\"data\":{\"text/javascript\":\"run()\",\"text/plain\":\"a\",\"image/png\":\"b\"}}"),
        "allows it.]\",\"image/png\":\"b\"}}", "run()");
}

static void a_frame_is_not_framed_again(void **state)
{
    (void)state;
    kp_buffer_auto once = {0};
    kp_buffer_add_text(&once, show("text/html", "\"></iframe>" ACTIVE));
    expect(once.data, "&quot;>&lt;/iframe>&lt;img", "allow-same-origin");
    assert_string_equal(filter("display_data", once.data), once.data);
}

static void a_frame_takes_the_height_that_is_stated(void **state)
{
    (void)state;
    assert_int_equal(gw_frame_height(KP_SPAN("<p style=\"height:100%;height: 525px\">"), 1), 535);
    assert_int_equal(gw_frame_height(KP_SPAN("<svg height=\"300pt\">"), 1), 410);
    assert_int_equal(gw_frame_height(KP_SPAN("{\"height\": 300}"), 1), 370);
    assert_int_equal(gw_frame_height(KP_SPAN("height=99999999999 height"), 1), 1);
}

static void markdown_is_inert_only_in_every_reading(void **state)
{
    (void)state;
    static const char *const cases[] = {
        ACTIVE,
        "[a](javascript:run())",
        "[a]( <JAVASCRIPT:run()>)",
        "[a](java&#115;cript:run())",
        "[a]\n\n[a]:\n javascript:run()",
        "<javascript:run()>",
        "`" ACTIVE "`",
        "<a title=\"$\">$\" onclick=run() $</a>$",
        "![\" onerror=\"run()](x)",
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (gw_markdown_is_inert(kp_span_of(cases[i]), &(gw_budget){0}))
            fail_msg("%s", cases[i]);
    expect(show("text/markdown", "`" ACTIVE "`"), "\"text/html\":\"<p><code>&lt;img", FRAME);
}

static void html_made_from_markdown_keeps_its_formulas(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"$\\{a*b*c\\}$ *d*", "$\\{a*b*c\\}$ <em>d</em>"},
        {"$$\n1 \\\\ 2 & <b>\n- \\$\n$$", "$$\n1 \\\\ 2 &amp; &lt;b>\n- \\$\n$$"},
        {"\\\\(a\\,b\\\\) \\\\[a\\;b\\\\]", "\\(a\\,b\\) \\[a\\;b\\]"},
        {"\\begin{a*}\\begin{b}\\end{b}\\\\ \\end{a*}",
         "\\begin{a*}\\begin{b}\\end{b}\\\\ \\end{a*}"},
        {"`$a` *b* `$\\,$`", "<code>$a</code> <em>b</em> <code>$\\,$</code>"},
        {"$5 or *b* or $6\n\n*c* $", "$5 or <em>b</em> or $6</p>\n<p><em>c</em> $"},
        {"[a](/b?$c=1&$d=2)", "<a href=\"/b?$c=1&amp;$d=2\">a</a>"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        kp_buffer_auto html = {0}, expected = {0};
        gw_markdown_render(kp_span_of(cases[i][0]), &(gw_budget){0}, &html);
        kp_buffer_format(&expected, "<p>%s</p>\n", cases[i][1]);
        assert_string_equal(html.data, expected.data);
    }
    expect(show("text/markdown", "<a title=\"$\" onclick=run() lang=\"$\">"), FRAME, "<a");
}

static void markdown_that_is_slow_to_parse_is_shown_as_source(void **state)
{
    (void)state;
    kp_buffer_auto text = {0};
    while (text.size < GW_MARKDOWN_MAX_RENDERED_BYTES / 2)
        kp_buffer_add_text(&text, "- ");
    kp_buffer_add_text(&text, ACTIVE);
    while (text.size < GW_MARKDOWN_MAX_RENDERED_BYTES)
        kp_buffer_add_text(&text, "\n");
    expect(show("text/markdown", text.data), "&lt;plaintext>- - ", "&lt;li>");
}

static void a_formula_makes_no_link(void **state)
{
    (void)state;
    static const char *const types[] = {"text/latex", "text/markdown", "text/html"};
    for (size_t i = 0; i < COUNT(types); i++)
        expect(show(types[i], "$\\href{javascript:run()}{a}$"), "{\"text/html\":\"" FRAME, "latex");
}

static void a_library_goes_into_each_figure(void **state)
{
    (void)state;
    assert_string_equal(show("text/html", " <script>window.PlotlyConfig = {}; library()</script>"),
                        "{\"data\":{\"text/html\":\"\"}}");
    expect(show("text/html", "<div class=\"plotly-graph-div\"><script>"), "library()", "<script");
    expect(show("text/html", ACTIVE), FRAME, "library()");

    const char *figure = "{\"data\":{\"application/javascript\":\"'</script>'\","
                         "\"application/vnd.bokehjs_exec.v0+json\":\"\"}}";
    expect(filter("display_data", figure), "was not passed on", FRAME);
    expect(show("application/vnd.bokehjs_load.v0+json", "bokeh()"), "text/html", "bokeh()");
    expect(show("text/html",
                "\n<div id=\"a\" data-root-id=\"p1\" style=\"display: contents;\"></div>\n"),
           ":\"\"", FRAME);
    expect(filter("display_data", figure), "bokeh()", "javascript");
    expect(result.data, "data-root-id=&quot;p1", "'&lt;/script>'");
}

static void a_session_has_a_share_of_the_time(void **state)
{
    (void)state;
    const char *figure = "<div class=\"plotly-graph-div\"><script>";
    show("text/html", "<script>window.PlotlyConfig = {}; library()</script>");
    hints.debt_ns = GW_OUTPUT_MAX_DEBT_NS;
    expect(show("text/html", figure), "library()", "left out");
    expect(show("text/html", figure), "left out", "library()");
    expect(show("text/html", "<b>"), FRAME, "<b>");
    kp_message_auto *message = make("display_data", "{\"data\":{\"text/html\":\"<b>\"}}");
    kp_message_auto *later = gw_output_filter(message, &hints, 1000);
    assert_ptr_equal(later, message);
}

static void too_many_members_are_not_passed_unchecked(void **state)
{
    (void)state;
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, "{");
    for (size_t i = 0; i < GW_EDIT_MAX_MEMBERS; i++)
        kp_buffer_add_text(&content, "\"\":0,");
    kp_buffer_add_text(&content, "\"data\":{\"text/html\":\"" ACTIVE "\"}}");
    expect(filter("display_data", content.data), "too large to check", "<img");
}

static const char *update(const char *id, const char *members)
{
    kp_buffer_auto content = {0};
    kp_buffer_format(&content, "{\"comm_id\":\"%s\",\"data\":{\"state\":{%s}}}", id, members);
    return filter("comm_msg", content.data);
}

static void no_string_of_a_widget_is_active(void **state)
{
    (void)state;
    expect(update("a", "\"_view_name\":\"HTMLView\",\"value\":\"" ACTIVE "\""), FRAME, "<img");
    expect(update("a", "\"value\":\"" ACTIVE "\""), FRAME, "<img");
    expect(update("b", "\"value\":\"" ACTIVE "\""), MARKED, "<img");
    expect(update("a", "\"value\":[\"\\u003cimg src=x onerror=run()>\"]"), MARKED, "<img");
    expect(update("a", "\"description\":\"" ACTIVE "\""), MARKED, "<img");
    filter("comm_close", "{\"comm_id\":\"a\"}");
    expect(update("a", "\"value\":\"" ACTIVE "\""), MARKED, "<img");
}

static void no_string_of_a_widget_is_active_on_one_line(void **state)
{
    (void)state;
    expect(update("a", "\"value\":\"<\\nimg src=x onerror=run()>\""), "<\u2060", FRAME);
    expect(update("a", "\"value\":\"<p\\rtitle='a onclick=run() b'>\""), "<\u2060", FRAME);
    expect(update("a", "\"value\":\"<p\\n id=a>\\n<b>\""), "<p\\n id=a>\\n<b>", "\u2060");
}

static void a_number_format_may_have_a_comma(void **state)
{
    (void)state;
    expect(update("a", "\"format\":\",.2f\""), "{\"format\":\",.2f\"}", "{}");
}

static void marks_do_not_reach_the_kernel(void **state)
{
    (void)state;
    kp_message_auto *typed = make("comm_msg", "{\"a\":\"" MARKED "<\\u2060b>\u2060\"}");
    kp_message_auto *unmarked = gw_output_unmark(typed);
    assert_true(kp_span_is(unmarked->parts.content, "{\"a\":\"" ACTIVE "<b>\u2060\"}"));
}

static void a_widget_loads_no_code(void **state)
{
    (void)state;
    expect(update("a", "\"_model_module\":\"anywidget\",\"_esm\":\"run()\""), "OutputModel",
           "run()");
    expect(update("a", "\"_view_module\":\"other\""), "OutputView", "other");
    expect(filter("comm_msg", "{\"data\":{\"states\":{\"a\":{\"model_module\":\"other\"}}}}"),
           "@jupyter-widgets/output", "other");
    expect(filter("comm_open", "{\"target_module\":\"other\",\"data\":{}}"), "{\"data\":{}}",
           "other");
    expect(update("a", "\"target\":[\"IPY_MODEL_b\",\"outputs\"],\"b\":1"), "{\"b\":1}", "target");
    expect(update("a", "\"target\":{\"1\":\"outputs\",\"0\":\"b\"},\"b\":1"), "{\"b\":1}",
           "target");
    expect(update("a", "\"b\":1,\"format\":\"png,text/html\""), "{\"b\":1}", "format");
}

static void an_active_picture_is_replaced(void **state)
{
    (void)state;
    const kp_span buffers[] = {KP_SPAN("\x89PNG<script>"), KP_SPAN("<svg><g/></svg>"),
                               KP_SPAN("\xEF\xBB\xBF <svg onload='run()'/>")};
    kp_message_auto *plain = make("comm_msg", "{\"data\":{\"buffer_paths\":[[\"value\"]]}}");
    kp_parts parts = plain->parts;
    parts.buffers = buffers;
    parts.buffer_count = COUNT(buffers);
    kp_message_auto *message = NULL;
    assert_int_equal(kp_message_new(KP_IOPUB, &parts, &message), KP_OK);
    kp_message_auto *filtered = gw_output_filter(message, &hints, 0);
    assert_true(kp_span_is(filtered->parts.buffers[0], buffers[0].data));
    assert_true(kp_span_is(filtered->parts.buffers[1], buffers[1].data));
    kp_buffer_add(&result, filtered->parts.buffers[2]);
    expect(result.data, "was not passed on", "run()");
}

static void help_links_run_nothing(void **state)
{
    (void)state;
    assert_string_equal(
        filter("kernel_info_reply",
               "{\"help_links\":[{\"url\":\"javascript:a\"},{\"url\":\"https://b\"}]}"),
        "{\"help_links\":[{\"url\":\"https://b\"}]}");
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ordinary_markup_is_inert),
        TEST(whatever_is_off_the_list_is_active),
        TEST(depth_and_size_have_limits),
        TEST(a_plain_table_is_inert_at_any_size),
        TEST(a_failed_assertion_only_stops_the_job),
        TEST(an_inert_message_is_not_copied),
        TEST(every_bundle_is_filtered),
        TEST(a_script_becomes_a_note),
        TEST(a_frame_is_not_framed_again),
        TEST(a_frame_takes_the_height_that_is_stated),
        TEST(markdown_is_inert_only_in_every_reading),
        TEST(html_made_from_markdown_keeps_its_formulas),
        TEST(markdown_that_is_slow_to_parse_is_shown_as_source),
        TEST(a_formula_makes_no_link),
        TEST(a_library_goes_into_each_figure),
        TEST(a_session_has_a_share_of_the_time),
        TEST(too_many_members_are_not_passed_unchecked),
        TEST(no_string_of_a_widget_is_active),
        TEST(no_string_of_a_widget_is_active_on_one_line),
        TEST(a_number_format_may_have_a_comma),
        TEST(marks_do_not_reach_the_kernel),
        TEST(a_widget_loads_no_code),
        TEST(an_active_picture_is_replaced),
        TEST(help_links_run_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
