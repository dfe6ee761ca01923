#include "tests/unit/gateway/storage.h"

#include <sys/stat.h>

#include "gateway/access/access.h"
#include "gateway/access/secret.h"
#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/config/inifile.h"
#include "sandbox/smallfile.h"

static gw_caller caller;

static void reopen(void)
{
    gw_access_destroy(&gateway.access);
    assert_non_null(gateway.access = gw_access_open(&gateway, &error));
}

static int close_all(void **state)
{
    gw_access_destroy(&gateway.access);
    return tear_down(state);
}

static bool admit(const char *token)
{
    caller = (gw_caller){.door = "http", .peer = "127.0.0.1"};
    return gw_access_admit(gateway.access, token, &caller, &error);
}

/* Leaves the token's caller in `caller`. */
static json_t *create(const char *tenant)
{
    json_t *made = gw_token_create(gateway.access, GW_SELF, tenant, "", &error);
    assert_true(admit(sb_json_text(made, "token")));
    return made;
}

static void a_generated_token_is_private_and_kept(void **state)
{
    (void)state;
    reopen();
    gw_text_auto *token = gw_copy_text(gw_access_admin_token(gateway.access));
    struct stat facts;
    assert_int_equal(stat(GW_TOKEN_FILE, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
    reopen();
    assert_true(admit(token) && caller.admin);
    token[strlen(token) - 1] = '\0';
    assert_false(admit(token) || admit("") || admit(NULL));
    assert_int_equal(error.status, 401);
}

static void save_token_file(const char *text)
{
    FILE *file = fopen(GW_TOKEN_FILE, "w");
    fputs(text, file);
    fclose(file);
}

static void the_token_file_may_be_edited_but_not_emptied(void **state)
{
    (void)state;
    save_token_file("\r\n");
    assert_null(gw_access_open(&gateway, &error));
    save_token_file("\xEF\xBB\xBFmine\r\n");
    reopen();
    assert_true(admit("mine"));
}

static void what_the_administrator_was_granted_ends_with_its_token(void **state)
{
    (void)state;
    config->token = gw_copy_text("first");
    reopen();
    assert_true(admit("first"));
    reopen();
    assert_true(gw_access_readmit(gateway.access, &caller, &error) && caller.admin);
    config->token[0] = 'F';
    reopen();
    assert_false(gw_access_readmit(gateway.access, &caller, &error));
}

static void a_tenants_token_lasts_until_it_is_revoked(void **state)
{
    (void)state;
    reopen();
    json_auto_t *made = create("red");
    reopen();
    assert_true(admit(sb_json_text(made, "token")));
    assert_string_equal(caller.tenant, "red");
    assert_false(caller.admin);
    assert_true(gw_token_revoke(gateway.access, GW_SELF, caller.token_id, &error));
    assert_false(gw_access_readmit(gateway.access, &caller, &error));
    reopen();
    assert_false(admit(sb_json_text(made, "token")));
    assert_null(gw_token_create(gateway.access, GW_SELF, GW_ADMIN_TENANT, "", &error));
    assert_null(gw_token_create(gateway.access, GW_SELF, "a\"b", "", &error));
}

static void a_full_disk_does_not_keep_a_token_alive(void **state)
{
    (void)state;
    reopen();
    json_auto_t *made = create("red");
    const char *id = sb_json_text(made, "id");
    limit_files(0);
    bool stored = gw_token_revoke(gateway.access, GW_SELF, id, &error);
    limit_files(RLIM_INFINITY);
    assert_false(stored || admit(sb_json_text(made, "token")));
    assert_true(gw_token_revoke(gateway.access, GW_SELF, id, &error));
}

static gw_grant grants[4];
static int revocations;

static void stop_partner(void *partner)
{
    revocations++;
    gw_grant_stop(partner);
}

static void revoking_ends_only_that_tokens_grants(void **state)
{
    (void)state;
    reopen();
    json_auto_t *kept = create("red");
    gw_grant_start(&grants[3], gateway.access, &caller, stop_partner, &grants[3]);
    json_auto_t *revoked = create("red");
    gw_grant_start(&grants[0], gateway.access, &caller, stop_partner, &grants[1]);
    gw_grant_start(&grants[1], gateway.access, &caller, stop_partner, &grants[0]);
    gw_grant_start(&grants[2], gateway.access, &caller, stop_partner, &grants[2]);
    assert_true(gw_token_revoke(gateway.access, GW_SELF, caller.token_id, &error));
    assert_int_equal(revocations, 2);
    assert_non_null(grants[3].link);
}

static void a_flood_of_failed_logins_is_counted_and_not_written(void **state)
{
    (void)state;
    reopen();
    for (int i = 0; i < 20000; i++) {
        caller = (gw_caller){.door = "http"};
        snprintf(caller.peer, sizeof caller.peer, "peer-%d", i < 10000 ? 0 : i % 1000);
        assert_false(gw_access_admit(gateway.access, "wrong", &caller, &error));
    }
    assert_int_equal(count((gw_audit_query){0}), 80);
    reopen();
    json_auto_t *summaries = search((gw_audit_query){.event = "login.fail.more"}, NULL);
    const json_t *details = json_object_get(json_array_get(summaries, 0), "details");
    assert_int_equal(json_integer_value(json_object_get(details, "count")), 20000 - 80);
}

static gw_tenant *tenant(const char *name)
{
    return gw_tenants_get(gw_access_tenants(gateway.access), name);
}

static void quotas_are_inherited_key_by_key_but_not_by_the_administrator(void **state)
{
    (void)state;
    kp_span file = KP_SPAN("[tenant red]\nmax_sessions = 9\n"
                           "[tenant default]\nmax_sessions = 2\nmax_cpus = 0.5\n");
    assert_true(gw_config_parse(config, file, "test", "/", &error));
    reopen();
    assert_int_equal(tenant("red")->quota.max_sessions, 9);
    assert_true(tenant("red")->quota.ceilings.cpus == 0.5);
    assert_int_equal(tenant("blue")->quota.max_sessions, 2);
    assert_int_equal(tenant(GW_ADMIN_TENANT)->quota.max_sessions, 0);
}

static void the_rate_allows_a_burst_and_then_one_at_a_time(void **state)
{
    (void)state;
    gw_tenant slow = {.quota = {.requests_per_second = 0.5, .request_burst = 3}};
    for (int64_t now_us = 1000000; now_us < 200000000; now_us += 100000000) {
        for (int i = 0; i < 3; i++)
            assert_true(gw_tenant_take_request(&slow, now_us, &error));
        assert_false(gw_tenant_take_request(&slow, now_us, &error));
        assert_int_equal(error.retry_after_s, 2);
        assert_false(gw_tenant_take_request(&slow, now_us + 1999999, &error));
        assert_true(gw_tenant_take_request(&slow, now_us + 2000000, &error));
        assert_false(gw_tenant_take_request(&slow, now_us + 2000000, &error));
    }
}

static void deleted_sessions_still_count_after_a_restart(void **state)
{
    (void)state;
    reopen();
    gw_tenants_retire(gw_access_tenants(gateway.access), "red", 1.5);
    gw_tenants_retire(gw_access_tenants(gateway.access), "red", 2);
    reopen();
    assert_int_equal(tenant("red")->deleted_sessions, 2);
    assert_true(tenant("red")->deleted_cpu_seconds == 3.5);
}

static void histogram_buckets_are_cumulative_and_hold_their_bound(void **state)
{
    (void)state;
    const int64_t durations_us[] = {1000, 1001, 400000000};
    for (size_t i = 0; i < 3; i++)
        gw_metrics_observe(gateway.metrics, GW_TIME_CELL, "http", durations_us[i]);
    kp_buffer_auto out = {0};
    gw_metrics_write(gateway.metrics, &out);
    const char *lines[] = {"le=\"0.0005\"} 0\n", "le=\"0.001\"} 1\n", "le=\"0.0025\"} 2\n",
                           "le=\"300\"} 2\n",    "le=\"+Inf\"} 3\n",  "\"http\"} 400.002001\n"};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        assert_non_null(strstr(out.data, lines[i]));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, close_all)
    const struct CMUnitTest tests[] = {
        TEST(a_generated_token_is_private_and_kept),
        TEST(the_token_file_may_be_edited_but_not_emptied),
        TEST(what_the_administrator_was_granted_ends_with_its_token),
        TEST(a_tenants_token_lasts_until_it_is_revoked),
        TEST(a_full_disk_does_not_keep_a_token_alive),
        TEST(revoking_ends_only_that_tokens_grants),
        TEST(a_flood_of_failed_logins_is_counted_and_not_written),
        TEST(quotas_are_inherited_key_by_key_but_not_by_the_administrator),
        TEST(the_rate_allows_a_burst_and_then_one_at_a_time),
        TEST(deleted_sessions_still_count_after_a_restart),
        TEST(histogram_buckets_are_cumulative_and_hold_their_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
