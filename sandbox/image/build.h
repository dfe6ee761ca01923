/* Making a Debian image from recipes. Recipes are trusted: their code runs as root in a chroot. */
#pragma once

#include <stdbool.h>

#include "sandbox/image/catalog.h"

typedef struct {
    const char *recipe;       /* A built-in recipe's name, or a folder. */
    const char *requirements; /* A pip requirements file to install afterwards, or NULL. */
    const char *packages;     /* Debian packages, as a list or a file, or NULL. */
} sb_image_plan;

bool sb_image_recipe_is_built_in(const char *name);

/* Fills a draft. The tools' progress goes to standard error. */
int sb_image_build(sb_image_job *job, const sb_draft *draft, const sb_image_plan *plan);
