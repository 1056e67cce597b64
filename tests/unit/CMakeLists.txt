# One program from every source in this folder. It needs no device, and may include the library's private headers.
rdmx_add_test_program(rdmx-unit-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_link_libraries(rdmx-unit-tests PRIVATE rdmx_test_support)
add_test(NAME unit COMMAND rdmx-unit-tests)
set_tests_properties(unit PROPERTIES LABELS unit TIMEOUT 600)

# The manual's example of the mock, built as an application would build it.
set(manual ${PROJECT_SOURCE_DIR}/docs/testing.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} text)
if(NOT text MATCHES "```cpp\n([^`]*rdmx/testing/mock.hpp[^`]*)```")
  message(FATAL_ERROR "${manual} has no example of the mock")
endif()
file(CONFIGURE OUTPUT mock_example.cpp CONTENT "@CMAKE_MATCH_1@" @ONLY)
add_executable(rdmx-mock-example ${CMAKE_CURRENT_BINARY_DIR}/mock_example.cpp)
target_compile_options(rdmx-mock-example PRIVATE -O0)
target_link_libraries(rdmx-mock-example PRIVATE rdmx::rdmx)
add_test(NAME mock-example COMMAND rdmx-mock-example)
set_tests_properties(mock-example PROPERTIES LABELS unit TIMEOUT 120)
