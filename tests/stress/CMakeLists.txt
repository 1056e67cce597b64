# Load, deaths and shortages on any back end, which RDMX_BACKEND chooses. scripts/stress runs the long form.
find_package(ZLIB REQUIRED)
rdmx_add_test_program(rdmx-stress ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
target_sources(rdmx-stress PRIVATE ${PROJECT_SOURCE_DIR}/tests/embedded/peer.cpp)
target_link_libraries(rdmx-stress PRIVATE rdmx_test_support ZLIB::ZLIB)

rdmx_add_embedded_suite(stress rdmx-stress --gtest_filter=-Guest*)
rdmx_add_guest_test(stress GUESTS 6.12-rxe VERBS native COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest.sh)
