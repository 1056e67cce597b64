# librdmacm.so.1 and libibverbs.so.1, for `rdmx run`. Each has a folder of its own beside librdmx, since kernel devices
# need the system's libibverbs. Each holds a private copy of the library, so it needs no search path.
find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEM_IBVERBS IMPORTED_TARGET libibverbs)
pkg_check_modules(SYSTEM_RDMACM librdmacm)
if(NOT SYSTEM_IBVERBS_FOUND OR NOT SYSTEM_RDMACM_FOUND)
  message(FATAL_ERROR "`rdmx run` needs rdma-core's headers: install libibverbs-dev and librdmacm-dev, or "
    "rdma-core-devel; or build only the library, with -DRDMX_BUILD_PROGRAMS=OFF")
endif()

# Vendors' libraries and rdma-core's tools import private symbols, whose version is the number of a release. The file
# lists those of releases 39 to 65, and the system's library may add its own.
file(STRINGS ibverbs/private_symbols.txt private_symbols)
list(GET SYSTEM_IBVERBS_LINK_LIBRARIES 0 system_ibverbs)
execute_process(COMMAND ${CMAKE_READELF} --wide --dyn-syms ${system_ibverbs}
  OUTPUT_VARIABLE system_symbols COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${system_ibverbs} ibverbs/private_symbols.txt)
if(NOT system_symbols MATCHES "@@IBVERBS_PRIVATE_([0-9]+)")
  message(FATAL_ERROR "${CMAKE_READELF} lists no IBVERBS_PRIVATE symbol in ${system_ibverbs}")
endif()
set(system_release ${CMAKE_MATCH_1})
string(REGEX MATCHALL "[a-z_][a-z0-9_]+@@IBVERBS_PRIVATE" system_symbols "${system_symbols}")
list(TRANSFORM system_symbols REPLACE @.* "")
set(private_symvers "\".symver rdmx_\" #name \", \" #name \"@@IBVERBS_PRIVATE_${system_release}\\n\"")
set(private_nodes "IBVERBS_PRIVATE_${system_release} {};\n")
foreach(release RANGE 34 65)
  list(APPEND private_symbols verbs_register_driver_${release})
  if(NOT release EQUAL system_release)
    string(APPEND private_symvers " \".symver rdmx_\" #name \", \" #name \"@IBVERBS_PRIVATE_${release}\\n\"")
    string(APPEND private_nodes "IBVERBS_PRIVATE_${release} {};\n")
  endif()
endforeach()
list(APPEND private_symbols ${system_symbols})
list(REMOVE_DUPLICATES private_symbols)
foreach(name IN LISTS private_symbols)
  if(name STREQUAL verbs_allow_disassociate_destroy)
    string(APPEND private_definitions "RDMX_PRIVATE_VARIABLE(${name})\n")
  elseif(name MATCHES "^(_verbs_init_and_alloc_context|verbs_open_device|ibv_dmabuf_heap_(alloc|cc_shared_init))$")
    string(APPEND private_definitions "RDMX_PRIVATE_FACTORY(${name})\n")
  elseif(NOT name MATCHES "^ibv_(query_gid_type|read_ibdev_sysfs_file|wr_opcode_str)$") # Programs call these.
    string(APPEND private_definitions "RDMX_PRIVATE_FUNCTION(${name})\n")
  endif()
endforeach()
configure_file(ibverbs/private_versions.hpp.in private_versions.hpp @ONLY)
file(CONFIGURE OUTPUT private_symbols.inc CONTENT
  "// NOLINTBEGIN: the names are libibverbs' own.\n${private_definitions}// NOLINTEND\n")
configure_file(ibverbs/exports.map.in ibverbs.map @ONLY)
configure_file(rdmacm/exports.map rdmacm.map COPYONLY)

file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(rdmx_compat_common OBJECT ${sources})
set_target_properties(rdmx_compat_common PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(rdmx_compat_common PUBLIC ${PROJECT_SOURCE_DIR}/src ${SYSTEM_RDMACM_INCLUDE_DIRS})
target_link_libraries(rdmx_compat_common PUBLIC rdmx::static)

add_custom_command(OUTPUT build_id.cpp DEPENDS rdmx_static build_id.cmake COMMAND ${CMAKE_COMMAND}
  -DARCHIVE=$<TARGET_FILE:rdmx_static> -DOUTPUT=build_id.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/build_id.cmake)
add_library(rdmx_build_id OBJECT ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
set_target_properties(rdmx_build_id PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(rdmx_build_id PRIVATE rdmx_compat_common)

function(rdmx_add_replacement name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(rdmx_${name} SHARED ${sources})
  set(map ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  set_target_properties(rdmx_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${map} INSTALL_RPATH ""
    LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:rdmx>/rdmx/${folder})
  target_compile_options(rdmx_${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(rdmx_${name} PRIVATE rdmx_compat_common rdmx_build_id)
  target_link_options(rdmx_${name} PRIVATE LINKER:--version-script=${map},--gc-sections,-z,nodelete,-Bsymbolic-functions)
  install(TARGETS rdmx_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmx/${folder})
  # A name for LD_PRELOAD that no program's own search path has.
  set(link $<TARGET_FILE_DIR:rdmx_${name}>/librdmx-${folder}.so)
  add_custom_command(TARGET rdmx_${name} POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink lib${name}.so.1 ${link} VERBATIM)
  install(FILES ${link} DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmx/${folder})
endfunction()

rdmx_add_replacement(ibverbs verbs)
target_include_directories(rdmx_ibverbs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(rdmx_ibverbs PRIVATE RDMX_VERSION="${PROJECT_VERSION}")

rdmx_add_replacement(rdmacm cm)
target_link_libraries(rdmx_rdmacm PRIVATE PkgConfig::SYSTEM_IBVERBS)

add_subdirectory(paths)
