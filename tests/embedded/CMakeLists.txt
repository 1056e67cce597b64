# What only the embedded device does. It needs no kernel device, and may include the library's private headers.
rdmx_add_test_program(rdmx-embedded-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_link_libraries(rdmx-embedded-tests PRIVATE rdmx_test_support)
target_compile_definitions(rdmx-embedded-tests PRIVATE RDMX_OWN_IBVERBS="$<TARGET_FILE:rdmx_ibverbs>")
add_dependencies(rdmx-embedded-tests rdmx_ibverbs)

set(left_out AsRoot.*:Job.*)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  # Filling an agent's buffers takes a minute there.
  string(APPEND left_out :BadNeighbour.*Agent*MiB*)
endif()
rdmx_add_embedded_suite(device rdmx-embedded-tests --gtest_brief=1 --gtest_filter=-${left_out})
rdmx_add_embedded_suite(behaviour rdmx-behaviour-tests --gtest_brief=1)
rdmx_add_adapter_suites(behaviour rdmx-behaviour-tests --gtest_brief=1)

add_test(NAME embedded/as-root COMMAND rdmx-embedded-tests --gtest_filter=AsRoot.*)
set_tests_properties(embedded/as-root PROPERTIES LABELS embedded TIMEOUT 900 SKIP_REGULAR_EXPRESSION "needs root"
  FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}" ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native")

if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  add_test(NAME embedded/job COMMAND rdmx-embedded-tests --gtest_filter=Job.*)
  set_tests_properties(embedded/job PROPERTIES LABELS "embedded;slow" TIMEOUT 900 RUN_SERIAL ON
    FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}")
endif()
