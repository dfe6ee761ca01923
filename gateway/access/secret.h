/* Making and keeping tokens. */
#pragma once

#include <stddef.h>

#include "gateway/base/error.h"

#define GW_TOKEN_FILE "token"
#define GW_TOKEN_SIZE 69
#define GW_DIGEST_SIZE 65

/* "e2b_" and 256 random bits. */
void gw_secret_make(char out[GW_TOKEN_SIZE]);
/* In hexadecimal. `salt` is "" for a token that gw_secret_make made, which nobody can guess. */
void gw_secret_digest(const char *token, const char *salt, char out[GW_DIGEST_SIZE]);
/* Fills `out` with size - 1 random hexadecimal digits. */
void gw_secret_random_hex(char *out, size_t size);
/* The token in the working folder's GW_TOKEN_FILE, which is made if it is missing. A new string. */
char *gw_secret_keep(gw_error *error);
