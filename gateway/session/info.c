#include "gateway/session/info.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gateway/access/templates.h"
#include "gateway/base/media.h"
#include "gateway/session/internal.h"
#include "sandbox/image/kernelspecs.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

static const char *const logos[] = {SB_KERNELSPEC_LOGOS};

static json_t *list_warnings(const sb_host *host)
{
    json_t *warnings = json_array();
    if (host->runtime->runs_elsewhere)
        return warnings;
    if (!host->runtime->isolates)
        json_array_append_new(
            warnings, json_sprintf("The runtime %s runs code on the host's own kernel, without "
                                   "gVisor. Use it only for code that you trust.",
                                   host->runtime->name));
    if (!host->cgroups.version)
        json_array_append_new(warnings,
                              json_sprintf("Memory and CPU limits are not enforced, and sessions "
                                           "cannot be paused or frozen: %s.",
                                           host->no_cgroups.text));
    if (!host->mke2fs[0])
        json_array_append_new(
            warnings, json_sprintf("The disk limit is not enforced: %s.", host->no_volumes.text));
    if (!host->checkpoints)
        json_array_append_new(warnings,
                              json_sprintf("Sessions cannot hibernate, fork or be saved: %s.",
                                           host->no_checkpoints.text));
    return warnings;
}

json_t *gw_info_describe(gw_gateway *gateway)
{
    const gw_core *core = gateway->core;
    const sb_host *host = core->host;
    bool cgroups = host->cgroups.version, saves = host->checkpoints;
    bool enforced = host->runtime->sets_limits;
    json_t *limits =
        json_pack("{sb sb sb sb}", "memory_mb", cgroups || enforced, "cpus", cgroups || enforced,
                  "processes", true, "disk_mb", host->mke2fs[0] || enforced);
    json_t *abilities =
        json_pack("{sb sb sb sb sb sb}", "isolation", host->runtime->isolates, "pause", cgroups,
                  "hibernate", saves, "fork", saves, "snapshot", saves, "rollback", saves);
    return gw_must(json_pack("{ss ss ss sb so so so so sI sI}", "version", CELLGATE_VERSION,
                             "runtime", host->runtime->name, "runtime_version", host->version,
                             "rootless", !host->root, "limits", limits, "abilities", abilities,
                             "warnings", list_warnings(host), "default_limits",
                             sb_limits_to_json(&gateway->config->templates[0].limits), "sessions",
                             (json_int_t)core->session_count, "max_sessions",
                             (json_int_t)gateway->config->max_sessions));
}

static int open_copy(const char *base64)
{
    kp_buffer_auto bytes = {0};
    if (!*base64 || !gw_base64_read(kp_span_of(base64), &bytes))
        return -ENOENT;
    int fd = memfd_create("logo", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (pwrite(fd, bytes.data, bytes.size, 0) == (ssize_t)bytes.size)
        return fd;
    close(fd);
    return -EIO;
}

static int open_logo(const gw_template *template, const char *file)
{
    if (template->root < 0)
        return open_copy(
            sb_json_text(json_object_get(template->kernelspec, SB_KERNELSPEC_FILES), file));
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", sb_json_text(template->kernelspec, "resource_dir"), file);
    return sb_tree_open_file(template->root, path);
}

static json_t *list_logos(const gw_template *template)
{
    json_t *names = json_array();
    for (size_t i = 0; i < sizeof logos / sizeof *logos; i++) {
        SB_TREE_FD fd = open_logo(template, logos[i]);
        if (fd >= 0)
            json_array_append_new(names, json_string(logos[i]));
    }
    return names;
}

static json_t *describe(const gw_template *template)
{
    const gw_template_config *config = template->config;
    json_t *spec = template->kernelspec ? json_copy(template->kernelspec) : json_object();
    json_object_del(spec, "resource_dir");
    json_object_del(spec, SB_KERNELSPEC_FILES);
    json_object_del(spec, "env");
    const char *display_name =
        config->display_name ? config->display_name : sb_json_text(spec, "display_name");
    json_t *mounts = json_array();
    for (void *mount = json_object_iter(config->mounts); mount;
         mount = json_object_iter_next(config->mounts, mount))
        json_array_append_new(mounts, json_sprintf("/data/%s", json_object_iter_key(mount)));
    json_int_t spares = 0;
    for (const gw_spare *spare = template->pool; spare; spare = spare->next)
        spares += spare->ready;
    return json_pack(
        "{ss ss ss ss ss so so so s{sO} so s{sIsI} sb so}", "name", config->name, "display_name",
        *display_name ? display_name : config->name, "language", sb_json_text(spec, "language"),
        "image", config->image, "kernel", template->kernel_name, "kernelspec", spec, "resources",
        list_logos(template), "limits", sb_limits_to_json(&config->limits), "network", "allow",
        config->allow, "mounts", mounts, "pool", "size", (json_int_t)config->pool, "ready", spares,
        "ready", template->ready, "error",
        template->error.status ? gw_json_text(kp_span_of(template->error.message)) : json_null());
}

json_t *gw_templates_describe(gw_gateway *gateway, const gw_caller *caller)
{
    json_t *list = json_array();
    for (size_t i = 0; i < gateway->config->template_count; i++)
        if (gw_template_is_open_to(&gateway->config->templates[i], caller))
            json_array_append_new(list, describe(&gateway->core->templates[i]));
    return list;
}

int gw_template_open_resource(gw_gateway *gateway, const char *template_name, const char *file)
{
    gw_error ignored;
    const gw_template *template = gw_template_find(gateway->core, template_name, &ignored);
    for (size_t i = 0; template && i < sizeof logos / sizeof *logos; i++)
        if (!strcmp(logos[i], file))
            return open_logo(template, file);
    return -ENOENT;
}
