/* SHA-256 digests, in hex. */
#pragma once

#include <jansson.h>
#include <stdint.h>

int sb_digest_file(int fd, char out[65]);

/* Covers the names, types, execute bits, link targets and content below root_fd, and `env`.
 * Times are left out, so that equal content has one id. */
int sb_digest_image(int root_fd, const json_t *env, char out[65], uint64_t *size_bytes);
