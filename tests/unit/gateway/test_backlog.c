#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gateway/net/frontend/backlog.h"

/* Five outputs fit, beside a few small messages. */
#define OUTPUT_BYTES 10000
#define LIMIT 58000

static bool push(gw_backlog *backlog, const char *type, const char *id, const char *cell)
{
    static const char padding[OUTPUT_BYTES];
    char header[100], parent[100];
    snprintf(header, sizeof header, "{\"msg_id\":\"%s\",\"msg_type\":\"%s\"}", id, type);
    snprintf(parent, sizeof parent, "{\"msg_id\":\"%s\"}", cell);
    const kp_parts parts = {.header = kp_span_of(header),
                            .parent = kp_span_of(parent),
                            .buffers = &(kp_span){padding, sizeof padding},
                            .buffer_count = !strcmp(type, "display_data")};
    kp_message_auto *message = NULL;
    kp_channel channel = strstr(type, "_reply") ? KP_SHELL : KP_IOPUB;
    assert_int_equal(kp_message_new(channel, &parts, &message), KP_OK);
    return gw_backlog_push(backlog, message, (kp_span){0}, 0);
}

static void push_outputs(gw_backlog *backlog, const char *ids, const char *cells)
{
    for (size_t i = 0; ids[i]; i++)
        assert_true(push(backlog, "display_data", (char[]){ids[i], 0},
                         (char[]){cells[i % strlen(cells)], 0}));
}

/* Empties and destroys it. A notice shows as "!" and its cell. */
static void expect(gw_backlog **backlog_p, const char *ids)
{
    kp_buffer_auto seen = {0};
    kp_span route;
    for (kp_message *message; (message = gw_backlog_peek(*backlog_p, &route));) {
        bool notice = kp_message_is(message, "stream");
        kp_buffer_format(&seen, "%s%s", notice ? "!" : "",
                         notice ? message->parent.id : message->self.id);
        gw_backlog_pop(*backlog_p);
    }
    assert_string_equal(kp_buffer_span(&seen).data, ids);
    gw_backlog_destroy(backlog_p);
}

static void nothing_is_dropped_within_the_limit(void **state)
{
    (void)state;
    gw_backlog *backlog = gw_backlog_new(LIMIT, NULL);
    push_outputs(backlog, "12345", "A");
    expect(&backlog, "12345");
}

static void the_oldest_output_makes_way_for_one_notice(void **state)
{
    (void)state;
    gw_backlog *backlog = gw_backlog_new(LIMIT, NULL);
    push(backlog, "status", "b", "A");
    push_outputs(backlog, "123456789", "A");
    push(backlog, "error", "e", "A");
    push(backlog, "execute_reply", "r", "A");
    expect(&backlog, "b!A56789er");
}

static void cells_that_take_turns_get_a_notice_each(void **state)
{
    (void)state;
    gw_backlog *backlog = gw_backlog_new(LIMIT, NULL);
    push_outputs(backlog, "123456789", "AB");
    expect(&backlog, "!A!B56789");
}

static void a_lower_limit_takes_effect_at_once(void **state)
{
    (void)state;
    gw_backlog *backlog = gw_backlog_new(LIMIT, NULL);
    push_outputs(backlog, "12345", "A");
    gw_backlog_set_limit(backlog, 2 * OUTPUT_BYTES);
    expect(&backlog, "!A5");
}

static void what_cannot_be_dropped_is_refused_past_twice_the_limit(void **state)
{
    (void)state;
    gw_backlog *backlog = gw_backlog_new(LIMIT, NULL);
    size_t count = 0;
    while (count < LIMIT && push(backlog, "status", "s", "A"))
        count++;
    assert_in_range(count, 2 * LIMIT / 600, 2 * LIMIT / 512);
    gw_backlog_pop(backlog);
    assert_true(push(backlog, "status", "s", "A"));
    gw_backlog_destroy(&backlog);
}

static void what_was_sent_but_not_delivered_comes_again_in_order(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    gw_loop *loop = gw_loop_new();
    const gw_websocket_plan plan = {.fd = ends[0], .max_message_bytes = 1};
    gw_websocket *websocket = gw_websocket_new(loop, &plan);
    gw_backlog *backlog = gw_backlog_new(LIMIT, NULL);
    push_outputs(backlog, "123", "A");
    gw_backlog_fill(backlog, websocket);
    push_outputs(backlog, "4", "A");
    gw_backlog_rewind(backlog, OUTPUT_BYTES * 3 / 2);
    expect(&backlog, "234");
    gw_websocket_destroy(&websocket);
    gw_loop_destroy(&loop);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_dropped_within_the_limit),
        cmocka_unit_test(the_oldest_output_makes_way_for_one_notice),
        cmocka_unit_test(cells_that_take_turns_get_a_notice_each),
        cmocka_unit_test(a_lower_limit_takes_effect_at_once),
        cmocka_unit_test(what_cannot_be_dropped_is_refused_past_twice_the_limit),
        cmocka_unit_test(what_was_sent_but_not_delivered_comes_again_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
