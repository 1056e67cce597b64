# What needs root on a real kernel. The program changes links and system files, so it runs only under scripts/guest.
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBIBVERBS REQUIRED IMPORTED_TARGET libibverbs)
rdmx_add_test_program(rdmx-kernel-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::rdmx)
target_link_libraries(rdmx-kernel-tests PRIVATE rdmx_test_support PkgConfig::LIBIBVERBS)

add_test(NAME kernel-tests-refuse-the-host COMMAND rdmx-kernel-tests --gtest_list_tests)
set_tests_properties(kernel-tests-refuse-the-host PROPERTIES LABELS unit PASS_REGULAR_EXPRESSION "only under scripts/guest")
