# The library that shows the embedded device in /dev/infiniband and /sys/class/infiniband, and the files that it shows.
# It is in every process under `rdmx run`, so it needs only the C library, and is never instrumented.
add_library(rdmx_paths MODULE paths.cpp)
set_target_properties(rdmx_paths PROPERTIES OUTPUT_NAME rdmx-paths LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:rdmx>/rdmx/verbs)
target_compile_options(rdmx_paths PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_libraries(rdmx_paths PRIVATE ${CMAKE_DL_LIBS})
target_link_options(rdmx_paths PRIVATE -fno-sanitize=all LINKER:--as-needed)
install(TARGETS rdmx_paths LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmx/verbs)

set(tree ${CMAKE_CURRENT_BINARY_DIR}/tree)

# attributes(FOLDER NAME VALUE...)
function(attributes folder)
  while(ARGN)
    list(POP_FRONT ARGN name value)
    file(CONFIGURE OUTPUT ${folder}/${name} CONTENT "${value}\n")
  endwhile()
endfunction()

# describe(TRANSPORT NODE_TYPE), then describe_port(PORT LINK_LAYER LID SM_LID CAPABILITIES FIRST_GID PKEY...)
macro(describe transport node_type)
  set(device ${tree}/${transport}/sys/class/infiniband/rdmx0)
  attributes(${device} node_type ${node_type} node_guid 0272:646d:7800:0001 sys_image_guid 0272:646d:7800:0001
    node_desc "rdmx embedded device" fw_ver ${PROJECT_VERSION} hca_type rdmx hw_rev 0)
  file(MAKE_DIRECTORY ${tree}/${transport}/dev/infiniband)
  file(CREATE_LINK /dev/null ${tree}/${transport}/dev/infiniband/rdmx0 SYMBOLIC)
endmacro()
function(describe_port port link_layer lid sm_lid capabilities gid)
  attributes(${device}/ports/${port} state "4: ACTIVE" phys_state "5: LinkUp" rate "2.5 Gb/sec (1X SDR)" lid ${lid}
    lid_mask_count 0 sm_lid ${sm_lid} sm_sl 0 cap_mask ${capabilities} link_layer ${link_layer} gids/0 ${gid})
  set(index 0)
  foreach(pkey IN LISTS ARGN)
    attributes(${device}/ports/${port}/pkeys ${index} ${pkey})
    math(EXPR index "${index} + 1")
  endforeach()
endfunction()

set(loopback 0000:0000:0000:0000:0000:ffff:7f00:0001)
describe(roce "1: CA")
describe_port(1 Ethernet 0x0 0x0 0x04010000 ${loopback} 0xffff)
attributes(${device}/ports/1/gid_attrs types/0 "RoCE v2" ndevs/0 lo)
describe(iwarp "4: RNIC")
describe_port(1 Ethernet 0x0 0x0 0x00010000 ${loopback})
describe(infiniband "1: CA")
describe_port(1 InfiniBand 0x2 0x1 0x00010000 fe80:0000:0000:0000:0272:646d:7800:0001 0xffff 0x8001 0x0002)
describe_port(2 InfiniBand 0x3 0x1 0x00010000 fe80:0000:0000:0000:0272:646d:7800:0002 0xffff 0x8002 0x8001)

add_custom_command(TARGET rdmx_paths POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E create_symlink ${tree} $<TARGET_FILE_DIR:rdmx_paths>/tree)
install(DIRECTORY ${tree} DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmx/verbs)
