# Writes the table that recipes.h declares, and names the source file in `image_recipes_source`.
set(image_recipes_source ${CMAKE_CURRENT_BINARY_DIR}/image_recipes.c)
set(recipes_folder ${PROJECT_SOURCE_DIR}/docker/images)
file(GLOB recipe_files CONFIGURE_DEPENDS LIST_DIRECTORIES false RELATIVE ${recipes_folder}
     ${recipes_folder}/*/*)
set(recipe_rows "")
foreach(recipe_file ${recipe_files})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipes_folder}/${recipe_file})
    file(READ ${recipes_folder}/${recipe_file} recipe_text HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" recipe_text "${recipe_text}")
    string(REPLACE "/" "\", \"" recipe_names ${recipe_file})
    string(APPEND recipe_rows "    {\"${recipe_names}\", \"${recipe_text}\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${image_recipes_source} @ONLY CONTENT [[
#include "sandbox/image/recipes.h"

const sb_recipe_file sb_recipe_files[] = {
@recipe_rows@    {0},
};
]])
