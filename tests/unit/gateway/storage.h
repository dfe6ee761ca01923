/* A gateway's stores in a fresh working folder, for one test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gateway/base/loop.h"
#include "gateway/base/metrics.h"
#include "gateway/config/setting.h"
#include "gateway/store/audit.h"
#include "gateway/store/auditread.h"
#include "gateway/store/records.h"

static char folder[64];
static gw_config *config;
static gw_gateway gateway;
static gw_error error;

static inline void open_stores(void)
{
    assert_non_null(gateway.records = gw_records_open(&gateway, false, &error));
    assert_non_null(gateway.audit = gw_audit_open(&gateway, &error));
}

static inline void close_stores(void)
{
    gw_audit_destroy(&gateway.audit);
    gw_records_destroy(&gateway.records);
}

static inline int set_up(void **state)
{
    (void)state;
    strcpy(folder, "/tmp/cellgate-stores-XXXXXX");
    assert_int_equal(chdir(mkdtemp(folder)), 0);
    gw_log_set_level(GW_LOG_ERROR);
    config = gw_config_new();
    gateway = (gw_gateway){.config = config, .loop = gw_loop_new(), .metrics = gw_metrics_new()};
    open_stores();
    return 0;
}

static inline int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *at)
{
    (void)facts, (void)type, (void)at;
    return remove(path);
}

static inline int tear_down(void **state)
{
    (void)state;
    close_stores();
    gw_loop_destroy(&gateway.loop);
    gw_metrics_destroy(&gateway.metrics);
    gw_config_destroy(&config);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Writes fail past this offset of any file, as on a disk that has filled. */
static inline void limit_files(rlim_t bytes)
{
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

/* A new array. `next` may be NULL. */
static inline json_t *search(gw_audit_query query, int64_t *next)
{
    kp_buffer_auto out = {0};
    query.through = gw_audit_head(gateway.audit).seq;
    query.limit = query.limit ? query.limit : 10000;
    assert_true(
        gw_audit_search(GW_AUDIT_FOLDER, &query, &out, next ? next : &(int64_t){0}, &error));
    json_t *records = json_loadb(out.data, out.size, JSON_ALLOW_NUL, NULL);
    assert_non_null(records);
    return records;
}

static inline size_t count(gw_audit_query query)
{
    json_auto_t *records = search(query, NULL);
    return json_array_size(records);
}
