# What only the embedded device does. It needs no kernel device, and may include the library's private headers.
rdmx_add_test_program(rdmx-embedded-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_link_libraries(rdmx-embedded-tests PRIVATE rdmx_test_support)

set(left_out AsRoot.*)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  # Filling an agent's buffers takes a minute there.
  string(APPEND left_out :BadNeighbour.*Agent*MiB*)
endif()
add_test(NAME embedded/device COMMAND rdmx-embedded-tests --gtest_filter=-${left_out})
add_test(NAME embedded/as-root COMMAND rdmx-embedded-tests --gtest_filter=AsRoot.*)
add_test(NAME embedded/behaviour COMMAND rdmx-behaviour-tests)
set_tests_properties(embedded/device embedded/as-root embedded/behaviour PROPERTIES
  LABELS embedded TIMEOUT 900 FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}"
  ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native;RDMX_FABRIC=tests")
set_tests_properties(embedded/as-root PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
