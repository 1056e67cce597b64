# The net layer on any back end, which RDMX_BACKEND and RDMX_VERBS choose. It needs a device.
rdmx_add_test_program(rdmx-net-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::rdmx)
target_link_libraries(rdmx-net-tests PRIVATE rdmx_test_support)

add_test(NAME embedded/net COMMAND rdmx-net-tests --gtest_brief=1)
add_test(NAME embedded/net-examples COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh)
set_tests_properties(embedded/net embedded/net-examples PROPERTIES LABELS embedded TIMEOUT 900
  FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}"
  ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native;RDMX_FABRIC=net-tests"
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)

# Every snippet of the manual, compiled as one source.
set(manual ${PROJECT_SOURCE_DIR}/docs/connections.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} text)
string(REGEX MATCHALL "```cpp" left "${text}")
set(snippets "")
while(text MATCHES "```cpp\n([^`]*)```(.*)")
  string(APPEND snippets "${CMAKE_MATCH_1}")
  set(text "${CMAKE_MATCH_2}")
  list(POP_BACK left)
endwhile()
if(snippets STREQUAL "" OR left)
  message(FATAL_ERROR "${manual} has no snippets, or one with a backquote in it")
endif()
file(CONFIGURE OUTPUT snippets.cpp @ONLY CONTENT [[
#include <iostream>

#include <asio/io_context.hpp>

#include <rdmx/net/asio.hpp>
#include <rdmx/rdmx.hpp>

using namespace std::chrono_literals;

@snippets@
int main() {}
]])
add_executable(rdmx-net-snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets.cpp)
target_compile_options(rdmx-net-snippets PRIVATE -O0)
target_link_libraries(rdmx-net-snippets PRIVATE rdmx::rdmx)
