/* /api/kernelspecs, and the logos that it points to. */
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/doors/jupyter/kernels.h"
#include "gateway/session/info.h"
#include "sandbox/smallfile.h"

static const char *extension_of(const char *file)
{
    const char *dot = strrchr(file, '.');
    return dot ? dot : file + strlen(file);
}

static json_t *describe_resources(const gw_request *request, const json_t *template)
{
    json_t *resources = gw_must(json_object()), *item;
    size_t i;
    json_array_foreach (json_object_get(template, "resources"), i, item) {
        const char *file = json_string_value(item);
        gw_text_auto *stem = gw_must(strndup(file, (size_t)(extension_of(file) - file)));
        json_object_set_new(resources, stem,
                            json_sprintf("%s/kernelspecs/%s/%s", gw_request_base_path(request),
                                         sb_json_text(template, "name"), file));
    }
    return resources;
}

/* The image's `env` is left out: it is no concern of a client's. */
static json_t *describe(const gw_request *request, const json_t *template)
{
    const json_t *original = json_object_get(template, "kernelspec");
    json_t *spec = gw_must(json_pack("{s:[], s:{}, s:s, s:s, s:s, s:{}}", "argv", "env",
                                     "display_name", sb_json_text(template, "display_name"),
                                     "language", sb_json_text(template, "language"),
                                     "interrupt_mode", "signal", "metadata"));
    static const char *const copied[] = {"argv", "interrupt_mode", "metadata",
                                         "kernel_protocol_version"};
    for (size_t i = 0; i < sizeof copied / sizeof *copied; i++)
        if (json_object_get(original, copied[i]))
            json_object_set(spec, copied[i], json_object_get(original, copied[i]));
    return gw_must(json_pack("{s:s, s:o, s:o}", "name", sb_json_text(template, "name"), "spec",
                             spec, "resources", describe_resources(request, template)));
}

static void list_kernelspecs(gw_request *request)
{
    json_auto_t *templates =
        gw_templates_describe(gw_request_gateway(request), gw_request_caller(request));
    json_t *specs = gw_must(json_object()), *template;
    size_t i;
    json_array_foreach (templates, i, template)
        json_object_set_new(specs, sb_json_text(template, "name"), describe(request, template));
    gw_answer_value(request, 200,
                    json_pack("{s:s, s:o}", "default", GW_DEFAULT_TEMPLATE, "kernelspecs", specs));
}

/* A new reference. On failure, the request is answered. */
static json_t *named_template(gw_request *request)
{
    const char *name = gw_request_param(request, "name");
    json_auto_t *templates =
        gw_templates_describe(gw_request_gateway(request), gw_request_caller(request));
    json_t *template;
    size_t i;
    json_array_foreach (templates, i, template)
        if (!strcasecmp(sb_json_text(template, "name"), name))
            return json_incref(template);
    gw_answer_fail(request, 404, GW_NO_SUCH_KERNELSPEC,
                   "Kernel spec %.100s not found. GET /api/kernelspecs lists them.", name);
    return NULL;
}

static void get_kernelspec(gw_request *request)
{
    json_auto_t *template = named_template(request);
    if (template)
        gw_answer_value(request, 200, describe(request, template));
}

static const char *type_of(const char *file)
{
    if (!strcmp(extension_of(file), ".png"))
        return "image/png";
    return strcmp(extension_of(file), ".svg") ? "application/octet-stream" : "image/svg+xml";
}

static void get_resource(gw_request *request)
{
    json_auto_t *template = named_template(request);
    if (!template)
        return;
    const char *file = gw_request_param(request, "file");
    int fd = gw_template_open_resource(gw_request_gateway(request), sb_json_text(template, "name"),
                                       file);
    struct stat facts;
    if (fd < 0 || fstat(fd, &facts) < 0 || !S_ISREG(facts.st_mode)) {
        if (fd >= 0)
            close(fd);
        gw_answer_fail(request, 404, "not_found", "The kernel spec has no resource %.100s.", file);
        return;
    }
    /* An SVG from an image may hold a script, which must not run as our origin. */
    gw_request_add_header(request, "Content-Security-Policy", "sandbox");
    gw_answer_file(request, 200, type_of(file), fd, 0, (uint64_t)facts.st_size);
}

const gw_route gw_jupyter_kernelspec_routes[] = {
    {.method = "GET", .pattern = "/api/kernelspecs", .handle = list_kernelspecs},
    {.method = "GET", .pattern = "/api/kernelspecs/{name}", .handle = get_kernelspec},
    {.method = "GET", .pattern = "/kernelspecs/{name}/{file}", .handle = get_resource},
    {0},
};
