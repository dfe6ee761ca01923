#include "gateway/client/cli/listeners.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The columns of /proc/net/tcp. */
enum { LOCAL_ADDRESS = 1, STATE = 3, OWNER = 7, COLUMNS };

static bool split(char *line, char *columns[COLUMNS])
{
    char *rest = NULL;
    for (int i = 0; i < COLUMNS; i++)
        if (!(columns[i] = strtok_r(i ? NULL : line, " ", &rest)))
            return false;
    return true;
}

bool gw_port_belongs_to(unsigned port, uid_t user)
{
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    bool ours = false, theirs = false;
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        FILE *table = fopen(tables[i], "re");
        if (!table)
            continue;
        for (char line[512], *columns[COLUMNS]; fgets(line, sizeof line, table);) {
            const char *colon = split(line, columns) ? strchr(columns[LOCAL_ADDRESS], ':') : NULL;
            if (!colon || strtoul(colon + 1, NULL, 16) != port ||
                strtoul(columns[STATE], NULL, 16) != TCP_LISTEN)
                continue;
            unsigned long owner = strtoul(columns[OWNER], NULL, 10);
            *(owner == 0 || owner == user ? &ours : &theirs) = true;
        }
        fclose(table);
    }
    return ours && !theirs;
}
