# What find_package(rdmx), pkg-config and CPack need. An installed tree can be moved.
include(CMakePackageConfigHelpers)

set(rdmx_cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rdmx)
write_basic_package_version_file(rdmx-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT rdmx-targets NAMESPACE rdmx:: DESTINATION ${rdmx_cmake_folder})
install(FILES cmake/rdmx-config.cmake ${PROJECT_BINARY_DIR}/rdmx-config-version.cmake DESTINATION ${rdmx_cmake_folder})

file(RELATIVE_PATH rdmx_pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rdmx.pc.in rdmx.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rdmx.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES LICENSE TYPE DOC RENAME copyright)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The rdmx maintainers")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The library, its headers, the rdmx tool and the example programs.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # A generated list would also claim the sonames of the private librdmacm and libibverbs.
  get_target_property(rdmx_soversion rdmx SOVERSION)
  file(CONFIGURE OUTPUT shlibs CONTENT "librdmx ${rdmx_soversion} rdmx (>= ${PROJECT_VERSION})\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/shlibs)
  # They are loaded only for an adapter, so dpkg-shlibdeps does not see them.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libnl-3-dev)
  include(CPack)
endif()
