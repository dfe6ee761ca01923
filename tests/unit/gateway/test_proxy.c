/* The proxy under a sandbox that ignores its own limits. No policy here allows a connection. */
#include "tests/unit/gateway/storage.h"

#include "gateway/net/egress/egress.h"
#include "gateway/store/tally.h"

typedef struct {
    char id[KP_UUID_SIZE];
    const char *tenant;
    sb_link *link;
    uint32_t opened;
} sandbox;

static void ignore(void *context)
{
    (void)context;
}

static void accepted(void *context, sb_channel *channel)
{
    const sandbox *session = context;
    gw_egress_user user = {session->id, session->tenant, "", NULL};
    gw_egress_serve(gateway.egress, &user, channel);
}

static void receive(sandbox *session, sb_frame frame, kp_span payload)
{
    kp_buffer_auto bytes = {0};
    frame.size = (uint16_t)payload.size;
    kp_buffer_add(&bytes, (kp_span){(const char *)&frame, sizeof frame});
    kp_buffer_add(&bytes, payload);
    kp_buffer_format(&bytes, "%c", SB_FRAME_TRAILER);
    assert_int_equal(sb_link_receive(session->link, bytes.data, bytes.size), 0);
}

/* Takes all that the gateway has for the sandbox. */
static bool was_told(sandbox *session, const char *text)
{
    const char *data;
    size_t size = sb_link_output(session->link, &data);
    bool found = memmem(data, size, text, strlen(text));
    sb_link_sent(session->link, size);
    return found;
}

static void start(sandbox *session, size_t number, const char *tenant)
{
    static const sb_link_handlers handlers = {ignore, NULL, accepted, ignore};
    *session = (sandbox){.tenant = tenant, .link = sb_link_new(&handlers, session)};
    snprintf(session->id, sizeof session->id, "%zu", number);
    const char *hello;
    size_t size = sb_link_output(session->link, &hello);
    receive(session, (sb_frame){SB_FRAME_WELCOME, 0, 0, SB_STREAM_VERSION},
            (kp_span){hello + size - 1 - SB_NONCE_BYTES, SB_NONCE_BYTES});
    sb_link_sent(session->link, size);
}

static uint32_t open_channel(sandbox *session)
{
    uint32_t id = ++session->opened | SB_CHANNEL_FROM_INIT;
    receive(session, (sb_frame){SB_FRAME_OPEN, SB_SERVICE_EGRESS, 0, id}, KP_SPAN(""));
    return id;
}

static bool is_taken(sandbox *session)
{
    open_channel(session);
    return !was_told(session, " 503 ");
}

static void stop_loop(void *loop)
{
    gw_loop_stop(loop);
}

static void run_due_timers(void)
{
    gw_timer timer;
    gw_timer_init(&timer, gateway.loop, stop_loop, gateway.loop);
    gw_timer_start(&timer, 1);
    gw_loop_run(gateway.loop);
}

static void connections_are_capped_by_session_by_tenant_and_in_all(void **state)
{
    (void)state;
    enum {
        PER_TENANT = GW_MAX_EGRESS_PER_TENANT / GW_MAX_EGRESS_PER_SESSION,
        FULL = 2 * PER_TENANT
    };
    sandbox sessions[FULL], same_tenant, other_tenant;
    gateway.egress = gw_egress_new(&gateway, &error);
    start(&same_tenant, 100, "red");
    start(&other_tenant, 101, "green");
    for (size_t i = 0; i < FULL; i++) {
        if (i == PER_TENANT)
            assert_false(is_taken(&same_tenant));
        start(&sessions[i], i, i < PER_TENANT ? "red" : "blue");
        for (size_t held = 0; held <= GW_MAX_EGRESS_PER_SESSION; held++)
            assert_int_equal(is_taken(&sessions[i]), held < GW_MAX_EGRESS_PER_SESSION);
    }
    assert_false(is_taken(&other_tenant));
    sb_link_destroy(&sessions[0].link);
    run_due_timers();
    assert_true(is_taken(&other_tenant) && is_taken(&same_tenant));
    for (size_t i = 0; i < FULL; i++)
        sb_link_destroy(&sessions[i].link);
    sb_link_destroy(&same_tenant.link);
    sb_link_destroy(&other_tenant.link);
    gw_egress_destroy(&gateway.egress);
}

static void a_flood_of_refusals_is_answered_and_mostly_counted(void **state)
{
    (void)state;
    sandbox session;
    gateway.egress = gw_egress_new(&gateway, &error);
    start(&session, 1, "red");
    for (int i = 0; i < 400; i++) {
        char head[64];
        uint32_t id = open_channel(&session);
        snprintf(head, sizeof head, "CONNECT h%d.localhost:1 HTTP/1.1\r\n\r\n", i % 40);
        for (const char *byte = head; *byte; byte++)
            receive(&session, (sb_frame){SB_FRAME_DATA, 0, 0, id}, (kp_span){byte, 1});
        assert_true(was_told(&session, " 403 cellgate refused h"));
        receive(&session, (sb_frame){SB_FRAME_CLOSE, 0, 0, id}, KP_SPAN("\0\0\0\0"));
        if (i % 50 == 0)
            run_due_timers();
    }
    sb_link_destroy(&session.link);
    gw_egress_destroy(&gateway.egress);
    assert_int_equal(count((gw_audit_query){.owner = "red", .event = "egress.refuse.more"}), 1);
    assert_int_equal(count((gw_audit_query){.owner = "red"}), 32 * 5 + 1);
}

static void a_strict_tally_passes_no_subject_that_it_has_not_written(void **state)
{
    (void)state;
    static const gw_tally_plan plan = {"test.more", 60000, 1, 1, true};
    gw_audit_entry entry = {.event = "test", .caller = GW_SELF};
    gw_tally tally;
    gw_tally_init(&tally, &gateway, &plan, "red", "");
    limit_files(0);
    bool passed = gw_tally_write(&tally, "a", &entry, &error);
    limit_files(RLIM_INFINITY);
    assert_false(passed);
    assert_true(gw_tally_write(&tally, "a", &entry, &error));
    assert_true(gw_tally_write(&tally, "a", &entry, &error));
    assert_false(gw_tally_write(&tally, "b", &entry, &error));
    assert_int_equal(count((gw_audit_query){0}), 1);
    gw_tally_flush(&tally);
    assert_true(gw_tally_write(&tally, "b", &entry, &error));
    gw_tally_flush(&tally);
    assert_int_equal(count((gw_audit_query){0}), 3);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(connections_are_capped_by_session_by_tenant_and_in_all),
        TEST(a_flood_of_refusals_is_answered_and_mostly_counted),
        TEST(a_strict_tally_passes_no_subject_that_it_has_not_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
