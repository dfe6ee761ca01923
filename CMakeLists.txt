cmake_minimum_required(VERSION 3.22)
project(cellgate VERSION 0.2.0 LANGUAGES C DESCRIPTION "Jupyter kernels in gVisor sandboxes")

option(CELLGATE_TESTS "Build the unit tests" ON)
option(CELLGATE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(CELLGATE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(CELLGATE_WERROR "Treat warnings as errors" ON)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
# Assertions guard our own invariants and stay on in every build.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE CELLGATE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wno-format-truncation
                    -Wno-unknown-warning-option $<$<BOOL:${CELLGATE_WERROR}>:-Werror>
                    -fstack-protector-strong -fstack-clash-protection)

# Flags for everything but the static init, which no sanitizer runtime can join.
add_library(hardened INTERFACE)
target_link_options(hardened INTERFACE -pie -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed)
if(CELLGATE_SANITIZE OR CELLGATE_FUZZ)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all
                   $<$<BOOL:${CELLGATE_FUZZ}>:-fsanitize=fuzzer-no-link>)
    target_compile_options(hardened INTERFACE ${sanitizers} -O1 -fno-omit-frame-pointer)
    target_link_options(hardened INTERFACE ${sanitizers})
else()
    target_compile_options(hardened INTERFACE
                           $<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2>)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
foreach(library jansson libsodium libzmq libczmq libmicrohttpd gnutls sqlite3 libcurl libarchive inih
                nettle zlib libxxhash yaml-0.1 gumbo libcmark-gfm)
    pkg_check_modules(${library} REQUIRED IMPORTED_TARGET ${library})
endforeach()

foreach(folder kernelproto sandbox notebooks gateway)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
        add_subdirectory(${folder})
    endif()
endforeach()
if(NOT CELLGATE_SANITIZE AND NOT CELLGATE_FUZZ)
    include(docker/package/install.cmake)
endif()
if(CELLGATE_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
