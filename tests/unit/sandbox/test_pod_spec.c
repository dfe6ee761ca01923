#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "sandbox/kubernetes/spec.h"
#include "sandbox/smallfile.h"

static json_t *make(const char *text, int64_t memory_mb)
{
    json_auto_t *template = json_loads(text, 0, NULL);
    assert_non_null(template);
    static const sb_lock lock;
    sb_pod_plan plan = {.name = "pod", .limits = SB_DEFAULT_LIMITS, .lock = &lock};
    plan.limits.memory_mb = memory_mb;
    return sb_pod_make(template, &plan, &(sb_error){0});
}

static void no_template_loosens_the_confinement(void **state)
{
    (void)state;
    json_auto_t *pod = make(
        "{\"spec\": {\"runtimeClassName\": \"runc\", \"hostNetwork\": true, \"nodeName\": \"mine\","
        " \"automountServiceAccountToken\": true, \"securityContext\": {\"runAsUser\": 0},"
        " \"initContainers\": [{}], \"containers\": [{\"securityContext\": {\"privileged\": "
        "true}}]}}",
        1024);
    const char *runtime, *node;
    int host_network, token, user, escalation, read_only;
    json_t *dropped;
    assert_int_equal(json_unpack(pod, "{s{ss ss sb sb s{si} s[{s{sb sb so !}}]}}", "spec",
                                 "runtimeClassName", &runtime, "nodeName", &node, "hostNetwork",
                                 &host_network, "automountServiceAccountToken", &token,
                                 "securityContext", "runAsUser", &user, "containers",
                                 "securityContext", "allowPrivilegeEscalation", &escalation,
                                 "readOnlyRootFilesystem", &read_only, "capabilities", &dropped),
                     0);
    assert_string_equal(runtime, "gvisor");
    assert_string_equal(node, "mine");
    assert_true(!host_network && !token && user == 1000 && !escalation && read_only);
    assert_null(make("{\"spec\": {\"initContainers\": [{}], \"containers\": [{}, {}]}}", 1024));
    assert_null(make("{}", 1024));
}

static void a_request_above_the_limit_is_left_out(void **state)
{
    (void)state;
    for (int64_t memory_mb = 511; memory_mb <= 512; memory_mb++) {
        json_auto_t *pod =
            make("{\"spec\": {\"initContainers\": [{}], \"containers\": [{\"resources\":"
                 " {\"requests\": {\"memory\": \"0.5Gi\", \"cpu\": \"50m\"}}}]}}",
                 memory_mb);
        json_t *requests;
        assert_int_equal(json_unpack(pod, "{s{s[{s{so}}]}}", "spec", "initContainers", "resources",
                                     "requests", &requests),
                         0);
        assert_string_equal(sb_json_text(requests, "memory"), memory_mb == 512 ? "0.5Gi" : "");
        assert_string_equal(sb_json_text(requests, "cpu"), "50m");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_template_loosens_the_confinement),
        cmocka_unit_test(a_request_above_the_limit_is_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
