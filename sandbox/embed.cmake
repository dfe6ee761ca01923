# embed_files(VARIABLE TABLE NAME PATH [NAME PATH]...) writes a source file that defines TABLE, an
# array of sb_embedded_file with a NULL name at its end, and sets VARIABLE to that file's path.
function(embed_files variable table)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${table}.c)
    set(data "")
    set(rows "")
    set(paths "")
    while(ARGN)
        list(POP_FRONT ARGN name path)
        list(LENGTH paths index)
        list(APPEND paths ${path})
        set(label ${table}_${index})
        string(APPEND data "__asm__(\".pushsection .rodata; ${label}: .incbin \\\"${path}\\\"; "
               "${label}_end: .byte 0; .popsection\");\n"
               "extern const char ${label}[], ${label}_end[];\n")
        string(APPEND rows "    {\"${name}\", ${label}, ${label}_end},\n")
    endwhile()
    file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "sandbox/embed.h"

@data@
const sb_embedded_file @table@[] = {
@rows@    {0},
};
]])
    set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${paths}")
    set(${variable} ${source} PARENT_SCOPE)
endfunction()
