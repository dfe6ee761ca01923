#include "sandbox/limits.h"

bool sb_limits_are_valid(const sb_limits *limits)
{
    return limits->memory_mb >= SB_MIN_MEMORY_MB && limits->memory_mb <= SB_MAX_MEMORY_MB &&
           limits->cpus >= SB_MIN_CPUS && limits->cpus <= SB_MAX_CPUS &&
           limits->processes >= SB_MIN_PROCESSES && limits->processes <= SB_MAX_PROCESSES &&
           limits->disk_mb >= SB_MIN_DISK_MB && limits->disk_mb <= SB_MAX_DISK_MB;
}

json_t *sb_limits_to_json(const sb_limits *limits)
{
    json_int_t whole = (json_int_t)limits->cpus;
    return json_pack("{sI so sI sI}", "memory_mb", (json_int_t)limits->memory_mb, "cpus",
                     (double)whole == limits->cpus ? json_integer(whole) : json_real(limits->cpus),
                     "processes", (json_int_t)limits->processes, "disk_mb",
                     (json_int_t)limits->disk_mb);
}

bool sb_limits_from_json(const json_t *json, sb_limits *out)
{
    sb_limits limits = {
        .memory_mb = json_integer_value(json_object_get(json, "memory_mb")),
        .cpus = json_number_value(json_object_get(json, "cpus")),
        .processes = json_integer_value(json_object_get(json, "processes")),
        .disk_mb = json_integer_value(json_object_get(json, "disk_mb")),
    };
    if (!sb_limits_are_valid(&limits))
        return false;
    *out = limits;
    return true;
}
