file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kernelproto STATIC ${sources})
target_link_libraries(kernelproto PUBLIC PkgConfig::jansson PkgConfig::libsodium PkgConfig::nettle
                      PRIVATE hardened)
