/* The files of docker/images, which recipes.cmake compiles into the program. */
#pragma once

typedef struct {
    const char *folder;
    const char *name;
    const char *text;
} sb_recipe_file;

/* Ends with an entry whose folder is NULL. */
extern const sb_recipe_file sb_recipe_files[];
