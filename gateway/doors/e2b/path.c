#include "gateway/doors/e2b/path.h"

#include <stdio.h>
#include <string.h>

#include "gateway/doors/e2b/e2b.h"
#include "sandbox/workspace.h"

bool gw_e2b_path_make(const char *given, gw_e2b_path *out, gw_error *error)
{
    const char *rest = given ? given : "";
    size_t size =
        (size_t)snprintf(out->text, sizeof out->text, "%s", *rest == '/' ? "" : SB_GUEST_HOME);
    if (rest[0] == '~' && (!rest[1] || rest[1] == '/'))
        rest++;
    while (*(rest += strspn(rest, "/"))) {
        size_t length = strcspn(rest, "/");
        if (length + 1 >= sizeof out->text - size)
            return gw_fail(error, 400, "invalid_path", "A path may have %d bytes.", PATH_MAX - 1);
        if (length != 1 || rest[0] != '.')
            size += (size_t)snprintf(out->text + size, sizeof out->text - size, "/%.*s",
                                     (int)length, rest);
        rest += length;
    }
    if (!size)
        snprintf(out->text, sizeof out->text, "/");
    return true;
}

bool gw_e2b_path_read(kp_span object, const char *name, gw_e2b_path *out, gw_error *error)
{
    char given[PATH_MAX] = "";
    return gw_field_text(gw_e2b_member(object, name), name, given, sizeof given, error) &&
           gw_e2b_path_make(given, out, error);
}
