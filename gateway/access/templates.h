/* Who may start a session from a template. */
#pragma once

#include "gateway/base/caller.h"
#include "gateway/config/config.h"

/* The administrator may, and so may the tenants that it names. One that names none is open to all,
 * unless it has mounts or variables, which its sessions could read. */
bool gw_template_is_open_to(const gw_template_config *template, const gw_caller *caller);
/* Gives the 404 for a template that does not exist or is not open to the caller, and false. */
bool gw_fail_no_template(gw_error *error, const char *name);
