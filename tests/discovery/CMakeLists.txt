# Discovery against a real kernel. These add and delete devices, so they run only in a guest.
rdmx_add_test_program(rdmx-discovery-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_link_libraries(rdmx-discovery-tests PRIVATE rdmx_test_support)
rdmx_add_guest_test(discovery VERBS native COMMAND rdmx-discovery-tests --gtest_brief=1)
