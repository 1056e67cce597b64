# Tests of whole programs that need no guest. The built programs are on their PATH.
foreach(name bad_input bench embedded tool)
  add_test(NAME programs/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
  set_tests_properties(programs/${name} PROPERTIES LABELS programs TIMEOUT 600
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endforeach()

# The README shows the echo server, which is compiled and tested as an example.
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
file(READ ${PROJECT_SOURCE_DIR}/examples/echo_server.cpp echo_server)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/examples/echo_server.cpp)
string(REGEX MATCH "```cpp\n([^`]+)```" shown "${readme}")
string(FIND "${echo_server}" "${CMAKE_MATCH_1}" position)
if(shown STREQUAL "" OR position EQUAL -1)
  message(FATAL_ERROR "The program in README.md differs from examples/echo_server.cpp")
endif()
