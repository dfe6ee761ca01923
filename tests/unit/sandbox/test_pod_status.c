#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "sandbox/kubernetes/status.h"

/* The text has ' for ". */
static sb_pod_status status_of(const char *text)
{
    char json[1024];
    assert_true(strlen(text) < sizeof json);
    for (size_t i = 0; i <= strlen(text); i++)
        json[i] = text[i] == '\'' ? '"' : text[i];
    json_auto_t *pod = json_loads(json, JSON_DECODE_ANY, NULL);
    assert_non_null(pod);
    return sb_pod_status_of(pod);
}

static void a_pod_that_does_not_run_says_why(void **state)
{
    (void)state;
    static const struct {
        const char *pod;
        sb_pod_phase phase;
        const char *trouble;
    } cases[] = {
        {"7", SB_POD_WAITING, "the pod has not started"},
        {"{'status': {'containerStatuses': [{'state': {'running': {}}}]}}", SB_POD_WAITING,
         "the pod has not started"},
        {"{'status': {'conditions': [{'type': 'PodScheduled', 'status': 'False',"
         " 'reason': 'Unschedulable', 'message': 'no room'}]}}",
         SB_POD_WAITING, "the pod cannot be scheduled: Unschedulable: no room"},
        {"{'status': {'initContainerStatuses': [{'state': {'waiting': {'reason': "
         "'ErrImagePull'}}}],"
         " 'containerStatuses': [{'state': {'waiting': {'reason': 'PodInitializing'}}}]}}",
         SB_POD_STUCK, "the pod has not started: ErrImagePull"},
        {"{'status': {'phase': 'Failed', 'reason': 'Evicted', 'message': 'too large'}}",
         SB_POD_ENDING, "the pod was evicted: Evicted: too large"},
        {"{'metadata': {'deletionTimestamp': 'now'}, 'status': {'conditions': [{'type':"
         " 'DisruptionTarget', 'status': 'True', 'reason': 'PreemptionByScheduler'}]}}",
         SB_POD_ENDING, "the pod was evicted: PreemptionByScheduler"},
        {"{'metadata': {'deletionTimestamp': 'now'}, 'status': {'podIP': '::1',"
         " 'containerStatuses': [{'state': {'running': {}}}]}}",
         SB_POD_ENDING, "the pod was deleted"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        sb_pod_status status = status_of(cases[i].pod);
        assert_string_equal(status.trouble, cases[i].trouble);
        assert_int_equal(status.phase, cases[i].phase);
    }
}

static void a_pod_that_runs_again_tells_of_its_last_end(void **state)
{
    (void)state;
    sb_pod_status status =
        status_of("{'spec': {'containers': [{'resources': {'limits': {'memory': '300Mi'}}}]},"
                  " 'status': {'podIP': '::1', 'containerStatuses': [{'restartCount': 1, 'state':"
                  " {'running': {}}, 'lastState': {'terminated': {'exitCode': 137, 'reason': "
                  "'OOMKilled'}}}]}}");
    assert_true(status.phase == SB_POD_RUNNING && status.restarts == 1);
    assert_string_equal(status.last_end, "out of memory: limit 300Mi: OOMKilled");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pod_that_does_not_run_says_why),
        cmocka_unit_test(a_pod_that_runs_again_tells_of_its_last_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
