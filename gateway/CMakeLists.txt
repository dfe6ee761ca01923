file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
find_library(wslay_library wslay REQUIRED)

# /openapi.json is these fragments, merged.
file(GLOB fragments CONFIGURE_DEPENDS v1/openapi/*.json)
foreach(fragment ${fragments})
    get_filename_component(name ${fragment} NAME)
    list(APPEND openapi ${name} ${fragment})
endforeach()
embed_files(openapi_source gw_openapi_files ${openapi})

add_library(gateway STATIC ${sources} ${openapi_source})
target_link_libraries(gateway PUBLIC kernelproto notebooks sandbox PkgConfig::libczmq PkgConfig::libzmq
                      PkgConfig::libmicrohttpd PkgConfig::gnutls PkgConfig::gumbo
                      PkgConfig::libcmark-gfm PkgConfig::sqlite3 PkgConfig::inih PkgConfig::zlib
                      PkgConfig::libxxhash PkgConfig::yaml-0.1 ${wslay_library} m PRIVATE hardened)

add_executable(cellgate main.c)
target_link_libraries(cellgate PRIVATE gateway hardened)
