file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
find_library(wslay_library wslay REQUIRED)
add_library(gateway STATIC ${sources})
target_link_libraries(gateway PUBLIC kernelproto sandbox PkgConfig::libczmq PkgConfig::libzmq
                      PkgConfig::libmicrohttpd PkgConfig::sqlite3 PkgConfig::inih ${wslay_library} m
                      PRIVATE hardened)

add_executable(cellgate main.c)
target_link_libraries(cellgate PRIVATE gateway hardened)
