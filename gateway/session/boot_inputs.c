#include "gateway/session/boot_inputs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "sandbox/workspace.h"

#define ANSWER_LIMIT_MS 60000
/* The default template's record has about 10 KB. A larger one than this matches everything. */
#define MAX_RECORD_BYTES (1 << 20)

json_t *gw_boot_inputs_argv(const json_t *argv)
{
    json_t *recording = gw_must(json_copy((json_t *)argv));
    json_array_append_new(recording, json_string("--record-inputs"));
    return recording;
}

static void give_up(void *kernel)
{
    gw_error why = {0};
    gw_fail(&why, 503, "start_failed", "the kernel did not say what its boot depends on");
    gw_kernel_fail(kernel, &why);
}

void gw_boot_inputs_ask(gw_kernel *kernel, gw_loop *loop, gw_timer *deadline)
{
    kp_draft draft = {KP_CONTROL, "cellgate_inputs_request", "cellgate-template",
                      .unix_us = gw_unix_us()};
    kp_message_auto *request = NULL;
    bool sent = kp_message_compose(&draft, &request) == KP_OK && gw_kernel_send(kernel, request);
    gw_timer_init(deadline, loop, give_up, kernel);
    gw_timer_start(deadline, sent ? ANSWER_LIMIT_MS : 0);
}

json_t *gw_boot_inputs_read(const kp_message *message)
{
    if (message->channel != KP_CONTROL || !kp_message_is(message, "cellgate_inputs_reply"))
        return NULL;
    kp_span content = message->parts.content;
    json_auto_t *reply =
        content.size > MAX_RECORD_BYTES ? NULL : json_loadb(content.data, content.size, 0, NULL);
    json_t *variables = json_object_get(reply, "variables"),
           *paths = json_object_get(reply, "paths");
    return gw_must(json_is_array(variables) && json_is_array(paths)
                       ? json_pack("{sO sO}", "variables", variables, "paths", paths)
                       : json_pack("{s[s] s[s]}", "variables", "*", "paths", "."));
}

static bool names(const json_t *patterns, const char *name)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        size_t size = pattern ? strcspn(pattern, "*") : 0;
        if (pattern && !strncmp(pattern, name, size) && (pattern[size] || !name[size]))
            return true;
    }
    return false;
}

bool gw_boot_inputs_match_env(const json_t *inputs, const json_t *booted_with, const json_t *env)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)env, name, value) {
        if (!json_equal(value, json_object_get(booted_with, name)) &&
            names(json_object_get(inputs, "variables"), name))
            return true;
    }
    return false;
}

typedef struct {
    json_t *paths;
    int workspace;
    bool matched;
    gw_boot_inputs_done *done;
    void *context;
} search;

static void look_for_paths(void *context)
{
    search *self = context;
    for (size_t i = 0; !self->matched && i < json_array_size(self->paths); i++) {
        const char *path = json_string_value(json_array_get(self->paths, i));
        sb_file file = {0};
        int result = path ? sb_workspace_stat(self->workspace, path, &file) : -ENOENT;
        sb_file_release(&file);
        /* A link out of the workspace, for one, may lead to the file. */
        self->matched = result != -ENOENT && result != -ENOTDIR;
    }
}

static void report(void *context)
{
    search *self = context;
    self->done(self->context, self->matched);
    json_decref(self->paths);
    free(self);
}

void gw_boot_inputs_match_workspace(json_t *inputs, gw_loop *loop, int workspace,
                                    gw_boot_inputs_done *done, void *context)
{
    search *self = gw_alloc(sizeof *self);
    *self =
        (search){json_incref(json_object_get(inputs, "paths")), workspace, false, done, context};
    gw_work_run(loop, look_for_paths, report, self);
}
