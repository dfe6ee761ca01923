#include "gateway/client/bridge/kernel.h"

#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"

#define CALL_LIMIT_S 300
#define DOCUMENT_TYPE "cellgate-kernel"
#define DIGEST_BYTES 16

bool gw_remote_kernel_call(const gw_remote *remote, const char *method, const char *path,
                           const char *action, gw_error *error)
{
    kp_buffer_auto whole = {0};
    kp_buffer_format(&whole, "%s%s", path, action);
    const gw_call call = {.method = method, .path = gw_must(whole.data), .timeout_s = CALL_LIMIT_S};
    return gw_remote_call(remote, &call, error);
}

/* Jupyter keeps a kernel's connection file and key through restarts, and no two kernels share
 * both. The digest tells the gateway neither. */
static json_t *document_path(const gw_remote_kernel_plan *plan, const kp_connection *connection)
{
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1); /* It only tells keyless kernels apart. */
    gw_text_auto *file = realpath(plan->connection_file, NULL);
    const kp_span parts[] = {kp_span_of(host), kp_span_of(file), kp_span_of(plan->template_name),
                             kp_buffer_span(&connection->key)};
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, DIGEST_BYTES);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        crypto_generichash_update(&state, (const void *)&parts[i].size, sizeof parts[i].size);
        crypto_generichash_update(&state, (const void *)parts[i].data, parts[i].size);
    }
    unsigned char digest[DIGEST_BYTES];
    crypto_generichash_final(&state, digest, sizeof digest);
    char hex[2 * DIGEST_BYTES + 1];
    return json_sprintf(DOCUMENT_TYPE "/%s",
                        sodium_bin2hex(hex, sizeof hex, digest, sizeof digest));
}

/* As Jupyter Server sends a gateway these and no others. */
static json_t *kernel_variables(void)
{
    json_t *env = gw_must(json_object());
    for (char **each = environ; *each; each++) {
        const char *equals = strchr(*each, '=');
        if (!equals || strncmp(*each, "KERNEL_", strlen("KERNEL_")) != 0)
            continue;
        gw_text_auto *name = gw_must(strndup(*each, (size_t)(equals - *each)));
        json_object_set_new(env, name, gw_json_text(kp_span_of(equals + 1)));
    }
    return env;
}

static void add_kernel_path(kp_buffer *path, const char *id)
{
    kp_buffer_add_text(path, "/api/kernels/");
    gw_remote_add_name(path, id);
    gw_must(path->data);
}

bool gw_remote_kernel_start(const gw_remote *remote, const gw_remote_kernel_plan *plan,
                            const kp_connection *connection, kp_buffer *path, gw_error *error)
{
    if (plan->session) {
        add_kernel_path(path, plan->session);
        return gw_remote_kernel_call(remote, "GET", path->data, "", error);
    }
    char name[KP_UUID_SIZE], id[KP_UUID_SIZE];
    kp_uuid_make(name);
    json_auto_t *request =
        json_pack("{s:o, s:s, s:s, s:{s:o, s:o, s:I}}", "path", document_path(plan, connection),
                  "type", DOCUMENT_TYPE, "name", name, "kernel", "name",
                  gw_json_text(kp_span_of(plan->template_name)), "env", kernel_variables(),
                  "linger", (json_int_t)plan->linger_s);
    kp_buffer_auto body = {0}, answer = {0};
    gw_json_write(&body, request);
    const gw_call call = {.method = "POST",
                          .path = "/api/sessions",
                          .body = kp_buffer_span(&body),
                          .answer = &answer,
                          .timeout_s = CALL_LIMIT_S};
    if (!gw_remote_call(remote, &call, error))
        return false;
    kp_span model = kp_json_trim(kp_buffer_span(&answer));
    if (!kp_json_read_name(kp_json_get(kp_json_get(model, "kernel"), "id"), id, sizeof id))
        return gw_fail(error, 502, "bad_answer", "%s does not answer as a gateway does",
                       gw_remote_url(remote));
    add_kernel_path(path, id);
    return kp_json_is(kp_json_get(model, "name"), name) ||
           gw_remote_kernel_call(remote, "POST", path->data, "/restart", error);
}
