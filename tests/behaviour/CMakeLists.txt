# What the public API does on any back end, which RDMX_BACKEND and RDMX_VERBS choose. It needs a device.
rdmx_add_test_program(rdmx-behaviour-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::rdmx AS_USERS_BUILD)
target_link_libraries(rdmx-behaviour-tests PRIVATE rdmx_test_support)
