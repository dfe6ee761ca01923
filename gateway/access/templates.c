#include "gateway/access/templates.h"

#include <string.h>

bool gw_template_is_open_to(const gw_template_config *template, const gw_caller *caller)
{
    if (caller->admin)
        return true;
    size_t count = json_array_size(template->tenants);
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(template->tenants, i));
        if (!strcmp(name, "*") || !strcmp(name, caller->tenant))
            return true;
    }
    return !count && !json_object_size(template->mounts) && !json_object_size(template->env);
}

bool gw_fail_no_template(gw_error *error, const char *name)
{
    return gw_fail(error, 404, "template_not_found",
                   "There is no template \"%s\", or its `tenants` setting leaves you out. "
                   "GET /v1/templates lists those that you can use.",
                   name);
}
