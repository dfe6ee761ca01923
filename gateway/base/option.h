/* An option of the command line, as its help shows it. */
#pragma once

typedef struct {
    const char *name;  /* Without the dashes. */
    char letter;       /* The short form, or zero. */
    const char *value; /* NULL for a switch. Shells complete a FILE or a DIR. */
    const char *help;
} gw_option;
