pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# tests/unit/FOLDER/test_X.c becomes FOLDER_test_X, and tests/fuzz/FOLDER/fuzz_X.c becomes
# FOLDER_fuzz_X. Each links the library of its folder and the other sources beside it.
function(add_programs kind prefix)
    file(GLOB mains CONFIGURE_DEPENDS ${kind}/*/${prefix}_*.c)
    foreach(main ${mains})
        get_filename_component(directory ${main} DIRECTORY)
        get_filename_component(folder ${directory} NAME)
        get_filename_component(name ${main} NAME_WE)
        file(GLOB shared CONFIGURE_DEPENDS ${directory}/*.c)
        list(FILTER shared EXCLUDE REGEX "/${prefix}_[^/]*$")
        add_executable(${folder}_${name} ${main} ${shared})
        target_link_libraries(${folder}_${name} PRIVATE ${folder} hardened ${ARGN})
        set_target_properties(${folder}_${name} PROPERTIES
                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${kind})
        if(kind STREQUAL unit)
            add_test(NAME ${folder}_${name} COMMAND ${folder}_${name}
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
        endif()
    endforeach()
endfunction()

if(CELLGATE_FUZZ)
    add_programs(fuzz fuzz -fsanitize=fuzzer)
else()
    add_programs(unit test PkgConfig::cmocka)
    # Programs that the end-to-end tests drive.
    add_programs(tools tool)
endif()
