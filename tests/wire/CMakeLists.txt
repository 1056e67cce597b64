# Run in the guest; see tests/guest.
rdmx_add_test_program(rdmx-wire-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_link_libraries(rdmx-wire-tests PRIVATE rdmx_test_support rdmx_test_codecs)
