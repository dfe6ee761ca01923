/* Prints every route of every door, one a line: door, method, pattern, and who may use it. */
#include <stdio.h>

#include "gateway/server/doors.h"

static const char *audience(const gw_route *route)
{
    if (route->flags & GW_ROUTE_PUBLIC)
        return "public";
    return route->flags & GW_ROUTE_ADMIN ? "admin" : "tenant";
}

int main(void)
{
    for (const gw_door *const *door = gw_doors; *door; door++)
        for (const gw_route *const *table = (*door)->tables; *table; table++)
            for (const gw_route *route = *table; route->method; route++)
                printf("%s %s %s %s\n", (*door)->name, route->method, route->pattern,
                       audience(route));
    return 0;
}
