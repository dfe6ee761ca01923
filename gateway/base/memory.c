#include "gateway/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *gw_must(void *allocated)
{
    if (!allocated) {
        fputs("cellgate: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *gw_alloc(size_t size)
{
    return gw_must(calloc(1, size ? size : 1));
}

char *gw_copy_text(const char *text)
{
    return text ? gw_must(strdup(text)) : NULL;
}

void gw_free_text(char **text_p)
{
    free(*text_p);
    *text_p = NULL;
}
