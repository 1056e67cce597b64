# The net layer on any back end, which RDMX_BACKEND and RDMX_VERBS choose. It needs a device.
rdmx_add_test_program(rdmx-net-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::rdmx)
target_link_libraries(rdmx-net-tests PRIVATE rdmx_test_support)

rdmx_add_embedded_suite(net rdmx-net-tests --gtest_brief=1)
rdmx_add_adapter_suites(net rdmx-net-tests --gtest_brief=1 --gtest_filter=-*OnTheMock*)

function(rdmx_add_examples_test name script)
  add_test(NAME embedded/${name}-examples COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(embedded/${name}-examples PROPERTIES LABELS embedded TIMEOUT 900
    ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endfunction()
rdmx_add_examples_test(net examples.sh)
foreach(name cat rpc transfer)
  rdmx_add_examples_test(${name} ${name}.sh)
endforeach()
