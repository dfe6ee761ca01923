find_library(wslay_library wslay REQUIRED)

# /openapi.json is these fragments, merged.
file(GLOB fragments CONFIGURE_DEPENDS doors/v1/openapi/*.json)
foreach(fragment ${fragments})
    get_filename_component(name ${fragment} NAME)
    list(APPEND openapi ${name} ${fragment})
endforeach()
embed_files(openapi_source gw_openapi_files ${openapi})

# Each folder is a library, and may include only the folders that it USES, which come before it.
# tests/check_layers.py reads these calls.
function(add_layer folder)
    cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LINKS")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
    list(TRANSFORM layer_USES PREPEND gateway_)
    add_library(gateway_${folder} STATIC ${sources})
    target_link_libraries(gateway_${folder} PUBLIC ${layer_USES} ${layer_LINKS} PRIVATE hardened)
endfunction()

add_layer(base LINKS kernelproto sandbox m)
add_layer(config USES base LINKS notebooks PkgConfig::inih)
add_layer(store USES base config LINKS PkgConfig::sqlite3 PkgConfig::libxxhash PkgConfig::zlib)
add_layer(access USES base config store)
add_layer(output USES base LINKS PkgConfig::gumbo PkgConfig::libcmark-gfm)
add_layer(net USES base config store access
          LINKS PkgConfig::libmicrohttpd PkgConfig::gnutls PkgConfig::libczmq PkgConfig::libzmq
                ${wslay_library})
add_layer(backend USES base config store net)
add_layer(kernel USES base config backend)
add_layer(session USES base config store access output net backend kernel)
add_layer(doors USES base config store access output net session)
add_layer(server USES base config store access net backend session doors)
add_layer(client USES base config store net LINKS PkgConfig::yaml-0.1)
target_sources(gateway_doors PRIVATE ${openapi_source})

add_library(gateway INTERFACE)
target_link_libraries(gateway INTERFACE gateway_server gateway_client)

add_executable(cellgate main.c verbs.c)
target_link_libraries(cellgate PRIVATE gateway hardened)
