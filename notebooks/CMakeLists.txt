file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(notebooks STATIC ${sources})
target_link_libraries(notebooks PUBLIC kernelproto PRIVATE hardened)
