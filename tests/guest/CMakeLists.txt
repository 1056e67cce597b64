# Every program takes seconds to start under emulation, so only what depends on the guest runs in several.
set(rping ${CMAKE_CURRENT_SOURCE_DIR}/rping.sh)
rdmx_add_guest_test(rping GUESTS 6.12-rxe VERBS native COMMAND ${rping})
rdmx_add_guest_test(rping GUESTS 6.12-rxe VERBS libibverbs COMMAND ${rping} "_bytes|link_deleted")
rdmx_add_guest_test(rping GUESTS 6.1-rxe newest-rxe COMMAND ${rping} "_bytes|link_deleted")
rdmx_add_guest_test(rping GUESTS 6.12-siw COMMAND ${rping} "ipv4_65000|link_deleted")
rdmx_add_guest_test(ucmatose GUESTS 6.12-rxe VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ucmatose.sh)
rdmx_add_guest_test(tool GUESTS 6.12-rxe VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tool.sh)
# iWARP has no datagrams.
set(udaddy ${CMAKE_CURRENT_SOURCE_DIR}/udaddy.sh)
rdmx_add_guest_test(udaddy GUESTS 6.12-rxe VERBS native COMMAND ${udaddy})
rdmx_add_guest_test(udaddy GUESTS 6.12-rxe VERBS libibverbs COMMAND ${udaddy} "ipv4_64|ipv6_whole")
rdmx_add_guest_test(udaddy GUESTS 6.1-rxe newest-rxe COMMAND ${udaddy} "ipv4_64|ipv6_whole")

rdmx_add_guest_test(behaviour GUESTS 6.12-rxe 6.12-siw newest-rxe COMMAND rdmx-behaviour-tests --gtest_brief=1)
rdmx_add_guest_test(behaviour GUESTS 6.1-rxe VERBS native COMMAND rdmx-behaviour-tests --gtest_brief=1)
rdmx_add_guest_test(kernel VERBS native COMMAND rdmx-kernel-tests --gtest_brief=1)
rdmx_add_guest_test(kernel GUESTS 6.12-rxe VERBS libibverbs COMMAND rdmx-kernel-tests --gtest_brief=1)
rdmx_add_guest_test(differential GUESTS 6.12-rxe VERBS native COMMAND rdmx-differential-tests --gtest_filter=Differential.*)
rdmx_add_guest_test(differential GUESTS 6.12-siw VERBS native COMMAND rdmx-differential-tests --gtest_filter=DifferentialIwarp.*)

rdmx_add_guest_test(mckey GUESTS 6.12-rxe VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mckey.sh)
rdmx_add_guest_test(wire GUESTS 6.12-rxe VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/wire.sh)
rdmx_add_guest_test(test-device GUESTS 6.12-siw VERBS libibverbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_device.sh)
set(connect_counts ${CMAKE_CURRENT_SOURCE_DIR}/connect_counts.sh)
# With a second processor, how many events each call finds would depend on the load.
rdmx_add_guest_test(connect-calls GUESTS 6.12-rxe-one-cpu VERBS native COMMAND ${connect_counts} calls)
# An instruction count does not depend on the machine's load, but does on optimization and the instruction set.
if(CMAKE_BUILD_TYPE STREQUAL Release AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  rdmx_add_guest_test(overhead GUESTS 6.12-rxe VERBS libibverbs
    COMMAND ${PROJECT_SOURCE_DIR}/bench/overhead/run $<TARGET_FILE:rdmx-overhead>)
  # This guards what has been reached. The target, which is lower, is in bench/rows.
  add_test(NAME embedded/echo-overhead
    COMMAND ${PROJECT_SOURCE_DIR}/bench/overhead/echo $<TARGET_FILE:rdmx-echo-overhead> 900)
  add_test(NAME embedded/device-overhead
    COMMAND ${PROJECT_SOURCE_DIR}/bench/overhead/device $<TARGET_FILE:rdmx-echo-overhead> 800)
  set_tests_properties(embedded/echo-overhead embedded/device-overhead PROPERTIES LABELS slow TIMEOUT 300)
  rdmx_add_guest_test(connect-instructions GUESTS 6.12-rxe-one-cpu VERBS native COMMAND ${connect_counts} instructions)
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRDMACM REQUIRED IMPORTED_TARGET librdmacm libibverbs)
add_executable(librdmacm-echo librdmacm_echo.cpp)
target_link_libraries(librdmacm-echo PRIVATE PkgConfig::LIBRDMACM)
# The mock does not depend on the guest, and is slow under emulation.
set(net_tests rdmx-net-tests --gtest_brief=1 --gtest_filter=-*OnTheMock*)
rdmx_add_guest_test(net GUESTS 6.12-rxe VERBS libibverbs COMMAND ${net_tests})
rdmx_add_guest_test(net GUESTS 6.12-siw VERBS native COMMAND ${net_tests})
rdmx_add_guest_test(net-examples GUESTS 6.12-rxe VERBS native COMMAND ${PROJECT_SOURCE_DIR}/tests/net/examples.sh)
rdmx_add_guest_test(transfer GUESTS 6.12-rxe 6.12-siw VERBS native COMMAND ${PROJECT_SOURCE_DIR}/tests/net/transfer.sh where_they)
rdmx_add_guest_test(rpc GUESTS 6.12-rxe 6.12-siw VERBS native COMMAND ${PROJECT_SOURCE_DIR}/tests/net/rpc.sh "every_size|in_progress|late_reply|reconnects")
rdmx_add_guest_test(cat GUESTS 6.12-rxe 6.12-siw VERBS native COMMAND ${PROJECT_SOURCE_DIR}/tests/net/cat.sh both_ways)
add_executable(rstream-peer rstream_peer.cpp)
target_link_libraries(rstream-peer PRIVATE rdmx::rdmx)
target_compile_options(rstream-peer PRIVATE -O0)
rdmx_add_guest_test(rstream GUESTS 6.12-rxe VERBS libibverbs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rstream.sh)
rdmx_add_guest_test(rstream GUESTS 6.12-siw VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rstream.sh)
rdmx_add_guest_test(librdmacm-echo GUESTS 6.12-rxe 6.12-siw VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm_echo.sh)
