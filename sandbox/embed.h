/* A file that embed.cmake has compiled into the program. */
#pragma once

typedef struct {
    const char *name;
    const char *start, *end; /* A NUL follows the end. */
} sb_embedded_file;
