/* The parts of a running gateway. serve.c makes them, and they outlive every door. */
#pragma once

#include <stdint.h>

typedef struct {
    const struct gw_config *config;
    struct gw_loop *loop;
    struct gw_records *records;
    struct gw_history *history;
    struct gw_audit *audit;
    struct gw_spare_files *spare_files;
    struct gw_access *access;
    struct gw_metrics *metrics;
    struct gw_egress *egress;
    struct gw_core *core;
    struct gw_cluster *cluster; /* NULL unless the runtime is Kubernetes. */
    int64_t started_unix_us;
} gw_gateway;
