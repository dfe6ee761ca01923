/* What remote.c and call.c share. */
#pragma once

#include <curl/curl.h>

#include "gateway/client/cli/remote.h"

/* A libcurl handle aimed at `path`, with the rules for proxies and TLS, and without the token. */
CURL *gw_transfer_new(const gw_remote *remote, const char *path, char detail[CURL_ERROR_SIZE]);
/* Fills the error in for a failure of libcurl. */
bool gw_transfer_fail(const gw_remote *remote, CURLcode code, const char *detail, gw_error *error);
