# One program from every source in this folder. It needs no device, and may include the library's private headers.
rdmx_add_test_program(rdmx-unit-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_link_libraries(rdmx-unit-tests PRIVATE rdmx_test_support rdmx_test_codecs)
add_test(NAME unit COMMAND rdmx-unit-tests)
set_tests_properties(unit PROPERTIES LABELS unit TIMEOUT 600)
