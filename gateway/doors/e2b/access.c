#include "gateway/doors/e2b/access.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/access/access.h"
#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/doors/e2b/e2b.h"
#include "sandbox/smallfile.h"

#define TOKEN_BYTES 24
/* Keys that hold a token for one session. Beyond it, the oldest must connect again. */
#define MAX_GRANTS 16
#define MAX_SIGNED_BYTES 4400
#define SIGNATURE_VARIANT sodium_base64_VARIANT_ORIGINAL_NO_PADDING

const char *gw_e2b_issue_token(gw_session *session, const gw_caller *caller, gw_error *error)
{
    json_t *known = gw_e2b_recall(session, "grants"), *grant;
    size_t index;
    json_array_foreach (known, index, grant) {
        if (strcmp(sb_json_text(grant, "token_id"), caller->token_id) == 0)
            return sb_json_text(grant, "secret");
    }
    unsigned char random[TOKEN_BYTES];
    char secret[2 * TOKEN_BYTES + 1];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(secret, sizeof secret, random, sizeof random);
    json_t *grants = gw_must(known ? json_copy(known) : json_array());
    if (json_array_size(grants) >= MAX_GRANTS)
        json_array_remove(grants, 0);
    json_array_append_new(grants, json_pack("{s:s,s:s,s:s,s:b}", "secret", secret, "token_id",
                                            caller->token_id, "tenant", caller->tenant, "admin",
                                            caller->admin));
    if (!gw_e2b_remember(session, "grants", grants, error))
        return NULL;
    known = gw_e2b_recall(session, "grants");
    return sb_json_text(json_array_get(known, json_array_size(known) - 1), "secret");
}

static bool is_same_secret(const char *given, const char *expected)
{
    size_t size = strlen(expected);
    return size && strlen(given) == size && sodium_memcmp(given, expected, size) == 0;
}

static const char *sandbox_token(const gw_request *request)
{
    const char *token = gw_request_header(request, "X-Access-Token");
    return token ? token : gw_request_header(request, "E2B-Traffic-Access-Token");
}

static bool is_signed(const gw_request *request)
{
    return strcmp(gw_request_path(request), "/files") == 0 && !gw_e2b_names_sandbox(request) &&
           gw_request_query(request, "signature");
}

/* The signature of download_url and upload_url is a hash over the call and the token. */
static bool has_signed(const gw_request *request, const char *secret)
{
    const char *path = gw_request_query(request, "path");
    const char *user = gw_request_query(request, "username");
    const char *expiry = gw_request_query(request, "signature_expiration");
    if (expiry && strtoll(expiry, NULL, 10) < gw_unix_us() / 1000000)
        return false;
    /* SHA-256 can be extended by whoever holds a URL, but what is added is never all digits. */
    if (expiry && expiry[strspn(expiry, "0123456789")])
        return false;
    char text[MAX_SIGNED_BYTES];
    int size = snprintf(text, sizeof text, "%s:%s:%s:%s%s%s", path ? path : "",
                        strcmp(gw_request_method(request), "POST") == 0 ? "write" : "read",
                        user ? user : "", secret, expiry ? ":" : "", expiry ? expiry : "");
    if (size < 0 || (size_t)size >= sizeof text)
        return false;
    unsigned char hash[crypto_hash_sha256_BYTES];
    char signature[3 + sodium_base64_ENCODED_LEN(sizeof hash, SIGNATURE_VARIANT)] = "v1_";
    crypto_hash_sha256(hash, (const unsigned char *)text, strlen(text));
    sodium_bin2base64(signature + 3, sizeof signature - 3, hash, sizeof hash, SIGNATURE_VARIANT);
    return is_same_secret(gw_request_query(request, "signature"), signature);
}

static const json_t *find_grant(const gw_request *request, const gw_session *session)
{
    json_t *grants = gw_e2b_recall(session, "grants"), *grant;
    size_t index;
    json_array_foreach (grants, index, grant) {
        const char *secret = sb_json_text(grant, "secret");
        if (is_signed(request) ? has_signed(request, secret)
                               : is_same_secret(sandbox_token(request), secret))
            return grant;
    }
    return NULL;
}

static gw_session *find_session(const gw_request *request, const gw_caller *caller)
{
    gw_gateway *gateway = gw_request_gateway(request);
    gw_session *session = NULL;
    if (is_signed(request)) { /* Such a URL does not name its sandbox. */
        while ((session = gw_session_next(gateway, caller, session)) &&
               !find_grant(request, session))
            continue;
        return session;
    }
    gw_error unused;
    const char *id = gw_request_header(request, "E2b-Sandbox-Id");
    return id ? gw_session_find(gateway, caller, id, &unused) : NULL;
}

/* The SDKs look for the words "was not found". */
static bool fail_as_gone(gw_error *error, const char *detail)
{
    return gw_fail(error, 502, "session_not_found", "The sandbox was not found%s", detail);
}

bool gw_e2b_authenticate(const gw_request *request, gw_caller *caller, gw_error *error)
{
    gw_access *access = gw_request_gateway(request)->access;
    if (!gw_e2b_is_sandbox_call(request) || (!sandbox_token(request) && !is_signed(request))) {
        const char *key = gw_request_header(request, "X-API-Key");
        return gw_access_admit(access, key ? key : gw_request_token(request), caller, error);
    }
    const gw_session *session = find_session(request, GW_SELF);
    const json_t *grant = session ? find_grant(request, session) : NULL;
    if (grant) {
        snprintf(caller->token_id, sizeof caller->token_id, "%s", sb_json_text(grant, "token_id"));
        snprintf(caller->tenant, sizeof caller->tenant, "%s", sb_json_text(grant, "tenant"));
        caller->admin = json_is_true(json_object_get(grant, "admin"));
        return gw_access_readmit(access, caller, error);
    }
    /* A wrong secret is a failed login, and is recorded as one. */
    if (session || is_signed(request))
        (void)gw_access_admit(access, NULL, caller, error);
    if (is_signed(request))
        return gw_fail(error, 401, "unauthorized", "The signature is wrong or has expired.");
    /* The answer does not tell whether the sandbox exists. */
    return fail_as_gone(error, "");
}

bool gw_e2b_names_sandbox(const gw_request *request)
{
    return gw_request_header(request, "E2b-Sandbox-Id");
}

bool gw_e2b_is_sandbox_call(const gw_request *request)
{
    static const char *const starts[] = {"/execute", "/contexts", "/health", "/files", "/process."};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (strncmp(gw_request_path(request), starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static bool asks_for_another_user(const gw_request *request)
{
    const char *name = gw_request_query(request, "username");
    const char *basic = gw_request_header(request, "Authorization");
    return (name && *name && strcmp(name, GW_E2B_USER) != 0) ||
           (basic && strncmp(basic, "Basic ", 6) == 0 &&
            strcmp(basic + 6, "dXNlcjo=" /* user: */) != 0);
}

gw_session *gw_e2b_sandbox(const gw_request *request, gw_error *error)
{
    gw_session *session = find_session(request, gw_request_caller(request));
    if (!session)
        fail_as_gone(error, "");
    else if (gw_e2b_is_paused(session))
        fail_as_gone(error, " running: it is paused. Connect to resume it");
    else if (asks_for_another_user(request))
        gw_e2b_refuse(error, "a user other than \"" GW_E2B_USER "\"");
    else
        return session;
    return NULL;
}
