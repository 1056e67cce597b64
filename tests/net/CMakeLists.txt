# The net layer on any back end, which RDMX_BACKEND and RDMX_VERBS choose. It needs a device.
rdmx_add_test_program(rdmx-net-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::rdmx)
target_link_libraries(rdmx-net-tests PRIVATE rdmx_test_support)

rdmx_add_embedded_suite(net rdmx-net-tests --gtest_brief=1)
rdmx_add_adapter_suites(net rdmx-net-tests --gtest_brief=1 --gtest_filter=-*OnTheMock*)
add_test(NAME embedded/net-examples COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh)
add_test(NAME embedded/rpc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rpc.sh)
set_tests_properties(embedded/net-examples embedded/rpc PROPERTIES LABELS embedded TIMEOUT 900
  ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native;RDMX_FABRIC=net-tests"
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
add_test(NAME embedded/transfer COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/transfer.sh)
set_tests_properties(embedded/transfer PROPERTIES LABELS embedded TIMEOUT 300
  ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native"
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
