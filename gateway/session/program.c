/* What a template runs: the command line and the variables of its kernel. */
#include "gateway/net/egress/egress.h"
#include "gateway/session/internal.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"
#include "sandbox/workspace.h"

#define DEFAULT_PRELOAD "numpy?,pandas?,matplotlib.pyplot?"
/* Where pip puts the programs of what a session installs. */
#define USER_PROGRAMS SB_GUEST_HOME "/.local/bin"

/* The home is the workspace, which tools should not litter. */
static const char *const default_env[][2] = {
    {"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
    {"LANG", "C.UTF-8"},
    {"HOME", "/home/user"},
    {"USER", "user"},
    {"BASH_ENV", SB_GUEST_ASSETS "/cellgate_agent/bash_env.sh"},
    {"IPYTHONDIR", SB_GUEST_RUNTIME "/ipython"},
    {"JUPYTER_RUNTIME_DIR", SB_GUEST_RUNTIME},
    {"MPLCONFIGDIR", "/tmp/.cache/matplotlib"},
    {"XDG_CACHE_HOME", "/tmp/.cache"},
    {"PIP_NO_CACHE_DIR", "1"},
    {"PIP_DISABLE_PIP_VERSION_CHECK", "1"},
    /* Python trusts cached bytecode while its source has the same size and the same time in whole
     * seconds, which two versions of a file can share. Installers still compile packages. */
    {"PYTHONDONTWRITEBYTECODE", "1"},
    {"UV_COMPILE_BYTECODE", "1"},
};

static const char *choose_kernel(const gw_template_config *config, json_t *kernels)
{
    if (config->kernel)
        return config->kernel;
    if (json_object_get(kernels, config->name))
        return config->name;
    if (json_object_get(kernels, "python3") || !json_object_size(kernels))
        return "python3";
    return json_object_iter_key(json_object_iter(kernels));
}

static json_t *fill_in(const char *word, const char *resource_dir)
{
    const char *const marks[][2] = {{"{connection_file}", SB_GUEST_CONNECTION_FILE},
                                    {"{resource_dir}", resource_dir}};
    kp_buffer_auto out = {0};
    while (*word) {
        size_t mark = 0;
        while (mark < 2 && strncmp(word, marks[mark][0], strlen(marks[mark][0])) != 0)
            mark++;
        kp_buffer_add(&out, mark < 2 ? kp_span_of(marks[mark][1]) : (kp_span){word, 1});
        word += mark < 2 ? strlen(marks[mark][0]) : 1;
    }
    return gw_json_text(kp_buffer_span(&out));
}

/* Our launcher takes the place of `-m ipykernel_launcher`. */
static json_t *make_argv(const json_t *spec, bool *agent)
{
    const json_t *words = json_object_get(spec, "argv");
    json_t *argv = json_array();
    *agent = false;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        const char *next = json_string_value(json_array_get(words, i + 1));
        if (word && next && !*agent && !strcmp(word, "-m") &&
            (!strcmp(next, "ipykernel_launcher") || !strcmp(next, "ipykernel"))) {
            *agent = true;
            word = SB_GUEST_ASSETS "/cellgate_agent";
            i++;
        }
        json_array_append_new(argv, fill_in(word ? word : "", sb_json_text(spec, "resource_dir")));
    }
    return argv;
}

static json_t *make_env(const gw_template_config *config, const json_t *manifest,
                        const json_t *spec, bool agent)
{
    json_t *env = json_object();
    for (size_t i = 0; i < sizeof default_env / sizeof *default_env; i++)
        json_object_set_new(env, default_env[i][0], json_string(default_env[i][1]));
    json_object_update(env, json_object_get(manifest, "env"));
    json_object_update(env, json_object_get(spec, "env"));
    json_object_update(env, config->env);
    gw_egress_add_env(config->allow, env);
    if (!agent)
        return env;
    json_object_set_new(env, "CELLGATE_PRELOAD",
                        json_string(config->preload ? config->preload : DEFAULT_PRELOAD));
    /* A link that the agent makes (time_zones.py). */
    if (!json_object_get(env, "TZDIR"))
        json_object_set_new(env, "TZDIR", json_string(SB_GUEST_RUNTIME "/zoneinfo"));
    return env;
}

/* The kernel is the image's program, whatever a session installs or sets PATH to. */
static void resolve_program(json_t *argv, int root, const char *search_path)
{
    const char *name = json_string_value(json_array_get(argv, 0));
    for (const char *rest = search_path; *rest && !strchr(name, '/'); rest += strspn(rest, ":")) {
        int size = (int)strcspn(rest, ":");
        sb_path path = sb_path_of("%.*s/%s", size, rest, name);
        SB_TREE_FD program = sb_tree_open_file(root, path.text);
        if (program >= 0 && *rest == '/') {
            json_array_set_new(argv, 0, json_string(path.text));
            return;
        }
        rest += size;
    }
}

/* A session that boots for itself may have replaced the optional modules, even by broken ones. It
 * imports them when it needs them. */
static json_t *without_optional_preload(const json_t *imprint)
{
    json_t *copy = gw_must(json_deep_copy(imprint)), *env = json_object_get(copy, "env");
    kp_buffer_auto required = {0};
    for (const char *rest = sb_json_text(env, "CELLGATE_PRELOAD"); *rest;) {
        size_t size = strcspn(rest, ",");
        size += rest[size] == ',';
        if (!memchr(rest, '?', size))
            kp_buffer_add(&required, (kp_span){rest, size});
        rest += size;
    }
    if (json_object_get(env, "CELLGATE_PRELOAD"))
        json_object_set_new(env, "CELLGATE_PRELOAD", gw_json_text(kp_buffer_span(&required)));
    return copy;
}

bool gw_template_read_image(gw_template *template, const json_t *manifest, gw_error *error)
{
    const gw_template_config *config = template->config;
    json_t *kernels = json_object_get(manifest, "kernels");
    const char *name = choose_kernel(config, kernels);
    json_t *spec = json_object_get(kernels, name);
    if (!json_array_size(json_object_get(spec, "argv")))
        return gw_fail(
            error, 503, "start_failed",
            "The image %s has no kernel \"%s\". Install one in it, such as ipykernel, or "
            "set the template's `kernel` to one that `cellgate image list` shows.",
            config->image, name);
    bool agent;
    snprintf(template->kernel_name, sizeof template->kernel_name, "%s", name);
    json_decref(template->kernelspec);
    template->kernelspec = json_incref(spec);
    json_decref(template->argv);
    template->argv = make_argv(spec, &agent);
    json_t *env = make_env(config, manifest, spec, agent);
    resolve_program(template->argv, template->root, sb_json_text(env, "PATH"));
    json_object_set_new(env, "PATH", json_sprintf(USER_PROGRAMS ":%s", sb_json_text(env, "PATH")));
    const json_t *hints = json_object_get(json_object_get(spec, "metadata"), "cellgate");
    json_decref(template->imprint);
    template->imprint = gw_must(
        json_pack("{sb sb sb so}", "agent", agent, "tcp",
                  !strcmp(sb_json_text(hints, "transport"), "tcp"), "interrupt_message",
                  !agent && !strcmp(sb_json_text(spec, "interrupt_mode"), "message"), "env", env));
    json_decref(template->cold_imprint);
    template->cold_imprint = without_optional_preload(template->imprint);
    return true;
}
