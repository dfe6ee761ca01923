#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "sandbox/launcher/request.h"

#define ID "01234567-89ab-cdef-0123-456789abcdef"

static const sb_request launch = {
    .operation = SB_LAUNCH,
    .flags = SB_ALL_FLAGS,
    .limits = {.memory_mb = 1024, .cpus = 1, .processes = 256, .disk_mb = 1024},
    .sandbox = ID,
    .volume = ID,
    .snapshot = ID,
    .template_name = "python3",
};

static bool passes(sb_request request)
{
    return sb_request_parse(&request, sizeof request, &(sb_request){0});
}

#define PASSES_WITH(change)                                                                        \
    ({                                                                                             \
        sb_request request = launch;                                                               \
        change;                                                                                    \
        passes(request);                                                                           \
    })

static void only_the_exact_size_is_a_request(void **state)
{
    (void)state;
    const sb_request two[] = {launch, launch};
    for (size_t size = 0; size <= sizeof two; size++) {
        sb_request out = {0};
        assert_int_equal(sb_request_parse(two, size, &out), size == sizeof launch);
        assert_string_equal(out.sandbox, size == sizeof launch ? ID : "");
    }
}

static void operations_and_flags_are_a_closed_set(void **state)
{
    (void)state;
    for (uint32_t operation = 0; operation <= SB_OPERATIONS; operation++)
        assert_int_equal(PASSES_WITH(request.operation = operation),
                         operation && operation < SB_OPERATIONS);
    assert_false(PASSES_WITH(request.operation = UINT32_MAX));
    assert_false(PASSES_WITH(request.flags = SB_ALL_FLAGS + 1));
}

static void each_operation_needs_what_it_reads(void **state)
{
    (void)state;
    /* s: sandbox, v: volume, n: snapshot, t: template, l: limits. */
    static const char *const needs[SB_OPERATIONS] = {
        [SB_DESCRIBE] = "t",     [SB_LAUNCH] = "svtl", [SB_ATTACH] = "sl", [SB_CHECKPOINT] = "snl",
        [SB_OPEN_VOLUME] = "vl", [SB_REMOVE] = "",     [SB_LIST] = "",
    };
    for (uint32_t operation = 1; operation < SB_OPERATIONS; operation++) {
        for (const char *part = "svntl"; *part; part++) {
            sb_request request = launch;
            request.operation = operation;
            if (*part == 'l')
                request.limits = (sb_limits){0};
            else
                *(*part == 's'   ? request.sandbox
                  : *part == 'v' ? request.volume
                  : *part == 'n' ? request.snapshot
                                 : request.template_name) = '\0';
            assert_int_equal(passes(request), !strchr(needs[operation], *part));
        }
    }
}

static void no_byte_turns_an_id_into_a_path_even_where_it_is_optional(void **state)
{
    (void)state;
    static const size_t ids[] = {offsetof(sb_request, sandbox), offsetof(sb_request, volume),
                                 offsetof(sb_request, snapshot)};
    for (size_t i = 0; i < 3 * SB_ID_SIZE; i++) {
        size_t at = i % SB_ID_SIZE;
        for (int byte = 0; byte < 256; byte++) {
            sb_request request = launch;
            request.operation = SB_REMOVE;
            ((char *)&request)[ids[i / SB_ID_SIZE] + at] = (char)byte;
            bool digit_for_digit =
                byte && strchr("0123456789abcdef", byte) && ID[at] && ID[at] != '-';
            assert_int_equal(passes(request), digit_for_digit || byte == ID[at] || (!byte && !at));
        }
    }
}

static void names_and_limits_are_checked(void **state)
{
    (void)state;
    assert_true(PASSES_WITH(memset(request.template_name, 'a', SB_NAME_SIZE - 1)));
    assert_false(PASSES_WITH(memset(request.template_name, 'a', SB_NAME_SIZE)));
    assert_false(PASSES_WITH(strcpy(request.template_name, "..")));
    assert_false(PASSES_WITH(strcpy(request.template_name, "a/b")));
    assert_false(PASSES_WITH(request.limits.cpus = __builtin_nan("")));
    assert_false(PASSES_WITH(request.limits.memory_mb = INT64_MAX));
    assert_false(PASSES_WITH(request.limits.disk_mb = -1));
    assert_true(PASSES_WITH(request.limits.processes = SB_MAX_PROCESSES));
    assert_false(PASSES_WITH(request.limits.processes = SB_MAX_PROCESSES + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_exact_size_is_a_request),
        cmocka_unit_test(operations_and_flags_are_a_closed_set),
        cmocka_unit_test(each_operation_needs_what_it_reads),
        cmocka_unit_test(no_byte_turns_an_id_into_a_path_even_where_it_is_optional),
        cmocka_unit_test(names_and_limits_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
