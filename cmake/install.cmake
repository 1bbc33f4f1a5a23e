# `cmake --install` gives the library, its headers and a package for `find_package(fusewright)`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fusewright)
install(TARGETS fusewright EXPORT fusewright-targets)
install(DIRECTORY include/fusewright DESTINATION include)
install(EXPORT fusewright-targets NAMESPACE fusewright:: DESTINATION ${package_dir})

write_basic_package_version_file(fusewright-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/fusewright-config.cmake ${PROJECT_BINARY_DIR}/fusewright-config-version.cmake
        DESTINATION ${package_dir})

if(TARGET fusewright_program)
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(fusewright_program PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
  install(TARGETS fusewright_program)
endif()
