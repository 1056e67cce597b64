# librdmacm.so.1 and libibverbs.so.1, for `rdmx run`. Each has a folder of its own beside librdmx, since kernel devices
# need the system's libibverbs. Each holds a private copy of the library, so it needs no search path.
find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEM_IBVERBS IMPORTED_TARGET libibverbs)
pkg_check_modules(SYSTEM_RDMACM librdmacm)
if(NOT SYSTEM_IBVERBS_FOUND OR NOT SYSTEM_RDMACM_FOUND)
  message(FATAL_ERROR "`rdmx run` needs rdma-core's headers: install libibverbs-dev and librdmacm-dev, or "
    "rdma-core-devel; or build only the library, with -DRDMX_BUILD_PROGRAMS=OFF")
endif()

# Vendors' libraries import symbols whose names and version change with each release of rdma-core.
list(GET SYSTEM_IBVERBS_LINK_LIBRARIES 0 system_ibverbs)
execute_process(COMMAND ${CMAKE_READELF} --wide --dyn-syms ${system_ibverbs}
  OUTPUT_VARIABLE system_symbols COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${system_ibverbs})
string(REGEX MATCHALL "(FUNC|OBJECT) [^\n]* [A-Za-z0-9_]+@@IBVERBS_PRIVATE_[0-9]+" private_symbols "${system_symbols}")
if(NOT private_symbols)
  message(FATAL_ERROR "${CMAKE_READELF} lists no IBVERBS_PRIVATE symbol in ${system_ibverbs}")
endif()
foreach(symbol IN LISTS private_symbols)
  string(REGEX MATCH "^([A-Z]+) .* (.+)@@(.+)$" whole "${symbol}")
  set(kind ${CMAKE_MATCH_1})
  set(name ${CMAKE_MATCH_2})
  set(private_version ${CMAKE_MATCH_3})
  if(name STREQUAL private_version) # The linker's own symbol for the version.
    continue()
  endif()
  string(APPEND private_exports "${name}; ")
  if(kind STREQUAL OBJECT)
    string(APPEND private_definitions "RDMX_PRIVATE_VARIABLE(${name})\n")
  elseif(name MATCHES "^(_verbs_init_and_alloc_context|verbs_open_device)$")
    string(APPEND private_definitions "RDMX_PRIVATE_FACTORY(${name})\n")
  elseif(NOT name MATCHES "^ibv_(query_gid_type|read_ibdev_sysfs_file|wr_opcode_str)$") # Programs call these.
    string(APPEND private_definitions "RDMX_PRIVATE_FUNCTION(${name})\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT private_symbols.inc CONTENT
  "// NOLINTBEGIN: the names are libibverbs' own.\n${private_definitions}// NOLINTEND\n")
configure_file(ibverbs/exports.map.in ibverbs.map @ONLY)
configure_file(rdmacm/exports.map rdmacm.map COPYONLY)

file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(rdmx_compat_common OBJECT ${sources})
set_target_properties(rdmx_compat_common PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(rdmx_compat_common PUBLIC ${PROJECT_SOURCE_DIR}/src ${SYSTEM_RDMACM_INCLUDE_DIRS})
target_link_libraries(rdmx_compat_common PUBLIC rdmx::static)

function(rdmx_add_replacement name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(rdmx_${name} SHARED ${sources})
  set(map ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  set_target_properties(rdmx_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${map} INSTALL_RPATH ""
    LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:rdmx>/rdmx/${folder})
  target_compile_options(rdmx_${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(rdmx_${name} PRIVATE rdmx_compat_common)
  target_link_options(rdmx_${name} PRIVATE LINKER:--version-script=${map},--gc-sections,-z,nodelete,-Bsymbolic-functions)
  install(TARGETS rdmx_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmx/${folder})
endfunction()

rdmx_add_replacement(ibverbs verbs)
target_include_directories(rdmx_ibverbs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(rdmx_ibverbs PRIVATE RDMX_VERSION="${PROJECT_VERSION}")

rdmx_add_replacement(rdmacm cm)
target_link_libraries(rdmx_rdmacm PRIVATE PkgConfig::SYSTEM_IBVERBS)
