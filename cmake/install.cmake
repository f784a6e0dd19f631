# Installs the library, its public headers and the package that find_package(einfuse) reads.
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/einfuse)
write_basic_package_version_file(einfuse-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/einfuse-config.cmake.in einfuse-config.cmake @ONLY)

install(TARGETS einfuse EXPORT einfuse-targets)
install(DIRECTORY include/einfuse TYPE INCLUDE)
install(EXPORT einfuse-targets NAMESPACE einfuse:: DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/einfuse-config.cmake ${PROJECT_BINARY_DIR}/einfuse-config-version.cmake
        DESTINATION ${package_directory})
