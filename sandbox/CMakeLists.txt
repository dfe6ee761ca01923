# The init runs in any image, so it is static.
file(GLOB init_sources CONFIGURE_DEPENDS init/*.c)
add_executable(cellgate-init ${init_sources})
target_compile_options(cellgate-init PRIVATE -g0 -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.)
target_link_options(cellgate-init PRIVATE -static-pie -s -Wl,--build-id=none)

add_library(cellgate-pid MODULE preload/pid.c preload/inputs.c)
target_compile_options(cellgate-pid PRIVATE -g0 -fno-stack-protector -fno-builtin)
target_link_options(cellgate-pid PRIVATE -nostdlib -s -Wl,--build-id=none)
# Before glibc 2.34, dlsym is in this library. Later ones and musl accept the name.
target_link_libraries(cellgate-pid PRIVATE -Wl,--no-as-needed -l:libdl.so.2)
set_target_properties(cellgate-pid PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Every sandbox gets the init and the kernel's launcher out of the program itself.
file(GLOB agent_files CONFIGURE_DEPENDS agent/*.py agent/*.sh)
set(assets init ${PROJECT_BINARY_DIR}/cellgate-init pid.so ${PROJECT_BINARY_DIR}/libcellgate-pid.so)
foreach(agent_file ${agent_files})
    get_filename_component(name ${agent_file} NAME)
    list(APPEND assets cellgate_agent/${name} ${agent_file})
endforeach()
include(embed.cmake)
embed_files(assets_source sb_asset_files ${assets})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB front_sources CONFIGURE_DEPENDS pod/front/*.c)
file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.c)
list(REMOVE_ITEM sources ${init_sources} ${front_sources} ${preload_sources})
include(image/recipes.cmake)
add_library(sandbox STATIC ${sources} ${assets_source} ${image_recipes_source})
add_dependencies(sandbox cellgate-init cellgate-pid)
target_link_libraries(sandbox PUBLIC PkgConfig::jansson PkgConfig::libsodium PkgConfig::libarchive
                      PkgConfig::libcurl PkgConfig::libxxhash Threads::Threads PRIVATE hardened)

# The first process of a session's pod. It runs in any image too, and carries the assets there.
find_library(static_sodium libsodium.a HINTS ${libsodium_LIBDIR})
find_library(static_jansson libjansson.a HINTS ${jansson_LIBDIR})
if(static_sodium AND static_jansson AND NOT CELLGATE_SANITIZE AND NOT CELLGATE_FUZZ)
    add_executable(cellgate-pod ${front_sources} image/tree.c)
    target_compile_definitions(cellgate-pod PRIVATE SB_TREE_IN_POD)
    add_dependencies(cellgate-pod sandbox)
    target_link_libraries(cellgate-pod PRIVATE $<TARGET_FILE:sandbox> ${static_jansson}
                          ${static_sodium})
    target_link_options(cellgate-pod PRIVATE -static-pie -s)
endif()
