/* What one sandbox may use. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define SB_MIN_MEMORY_MB 64
#define SB_MAX_MEMORY_MB (4 << 20)
#define SB_MIN_CPUS 0.05
#define SB_MAX_CPUS 1024
#define SB_MIN_PROCESSES 16
#define SB_MAX_PROCESSES 16384
#define SB_MIN_DISK_MB 1
#define SB_MAX_DISK_MB (4 << 20)

typedef struct {
    int64_t memory_mb;
    double cpus;
    int64_t processes; /* Threads count too. */
    int64_t disk_mb;
} sb_limits;

#define SB_DEFAULT_LIMITS                                                                          \
    ((sb_limits){.memory_mb = 1024, .cpus = 1, .processes = 256, .disk_mb = 10240})

bool sb_limits_are_valid(const sb_limits *limits);
json_t *sb_limits_to_json(const sb_limits *limits);
/* False unless all four are there and in range. */
bool sb_limits_from_json(const json_t *json, sb_limits *out);
