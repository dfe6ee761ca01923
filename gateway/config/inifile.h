/* The configuration file. */
#pragma once

#include "gateway/config/config.h"
#include "kernelproto/span.h"

#define GW_CONFIG_VERSION 1
#define GW_MAX_CONFIG_BYTES ((size_t)1 << 20)

/* Applies a file's bytes to `config`. Messages name the file as `name`, and relative paths start
 * at `folder`. After a failure, `config` is only good to be destroyed. */
bool gw_config_parse(gw_config *config, kp_span bytes, const char *name, const char *folder,
                     gw_error *error);
/* `path` is absolute. It may be a pipe. */
bool gw_config_parse_file(gw_config *config, const char *path, gw_error *error);
