# A program written for rdma-core and linked against the system's libraries, as any other that `rdmx run` is given.
find_package(PkgConfig REQUIRED)
pkg_check_modules(RDMA_CORE REQUIRED IMPORTED_TARGET librdmacm libibverbs)
rdmx_add_test_program(rdmx-compat-tests . rdmx::rdmx)
target_link_libraries(rdmx-compat-tests PRIVATE rdmx_test_support PkgConfig::RDMA_CORE)
target_compile_definitions(rdmx-compat-tests PRIVATE RDMX_SYSTEM_IBVERBS="${pkgcfg_lib_RDMA_CORE_ibverbs}")
add_dependencies(rdmx-compat-tests rdmx-tool)

add_test(NAME compat/interface COMMAND rdmx-tool run $<TARGET_FILE:rdmx-compat-tests> --gtest_brief=1 --gtest_filter=-Habits.*)
set_tests_properties(compat/interface PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}"
  ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_FABRIC=compat-interface")

add_test(NAME compat/habits COMMAND rdmx-tool run $<TARGET_FILE:rdmx-compat-tests> --gtest_brief=1 --gtest_filter=Habits.*)
set_tests_properties(compat/habits PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}" ENVIRONMENT
  "RDMX_BACKEND=embedded;RDMX_FABRIC=compat-habits;RDMX_FAULTS=habit empty_slice_is_2gib\nhabit extra_read_slices_ignored\nhabit ece_masked_late")

# A sanitizer's run-time library must be loaded first, which a stock program does not do.
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  foreach(name applications embedded run)
    add_test(NAME compat/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
    set_tests_properties(compat/${name} PROPERTIES LABELS programs TIMEOUT 600 SKIP_RETURN_CODE 77
      ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")
  endforeach()
  set_tests_properties(compat/applications PROPERTIES LABELS "programs;slow" RUN_SERIAL ON)
  rdmx_add_guest_test(compat GUESTS 6.12-rxe VERBS libibverbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest.sh)
  rdmx_add_guest_test(compat GUESTS newest-rxe VERBS libibverbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest.sh the_interface)
endif()
