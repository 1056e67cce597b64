# Fixtures on the public API. A test program links this beside the shared or the static library. They post and poll
# for the behaviour suite, so they have the build's own optimization and sanitizers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rdmx_test_support OBJECT ${sources})
target_include_directories(rdmx_test_support PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(rdmx_test_support PUBLIC GTest::gtest)
