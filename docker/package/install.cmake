# `cmake --install` and the Debian packages. Nothing installed names the prefix, so it can be chosen
# at install time.
include(GNUInstallDirs)
set(package ${CMAKE_CURRENT_LIST_DIR})
set(generated ${PROJECT_BINARY_DIR}/share)

# Usage: generate(FILE COMMAND...). The file holds what the command prints.
function(generate file)
    add_custom_command(OUTPUT ${generated}/${file} DEPENDS cellgate
                       COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
                       COMMAND ${ARGN} > ${generated}/${file})
    set_property(TARGET generated_files APPEND PROPERTY SOURCES ${generated}/${file})
endfunction()

add_custom_target(generated_files ALL)
generate(cellgate.1 cellgate manual)
generate(cellgate cellgate completion bash)
generate(_cellgate cellgate completion zsh)
generate(cellgate.fish cellgate completion fish)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(share ${CMAKE_INSTALL_DATADIR})
install(TARGETS cellgate)
if(TARGET cellgate-pod)
    install(TARGETS cellgate-pod DESTINATION ${CMAKE_INSTALL_LIBEXECDIR})
endif()
install(PROGRAMS ${package}/cellgate-supervise TYPE BIN)
install(FILES ${package}/cellgate.service DESTINATION lib/systemd/system)
install(FILES ${package}/cellgate.ini DESTINATION ${share}/cellgate)
install(FILES ${generated}/cellgate.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/cellgate DESTINATION ${share}/bash-completion/completions)
install(FILES ${generated}/_cellgate DESTINATION ${share}/zsh/vendor-completions)
install(FILES ${generated}/cellgate.fish DESTINATION ${share}/fish/vendor_completions.d)
install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(headers buffer clip collector connection framing message rawjson serial span status text wire
            zmtp)
list(TRANSFORM headers REPLACE ".+" "kernelproto/\\0.h")
configure_file(${package}/kernelproto.pc.in ${generated}/kernelproto.pc @ONLY)
install(TARGETS kernelproto DESTINATION lib)
install(FILES ${headers} DESTINATION include/kernelproto)
install(FILES ${generated}/kernelproto.pc DESTINATION lib/pkgconfig)
install(FILES LICENSE DESTINATION ${share}/doc/libkernelproto-dev RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "The cellgate authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME cellgate)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
# runsc runs sandboxes, e2fsprogs makes workspaces, passwd the account, and the rest builds images.
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS
    "runsc, e2fsprogs, passwd, mmdebstrap, debian-archive-keyring, ca-certificates")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA ${package}/postinst ${package}/prerm
    ${package}/postrm)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION
    "A gateway that runs untrusted code for Jupyter frontends, HTTP clients and
agents, with one sandbox for each session.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libkernelproto-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS "libjansson-dev, libsodium-dev, nettle-dev")
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The Jupyter messaging protocol as a static C library.")
include(CPack)
