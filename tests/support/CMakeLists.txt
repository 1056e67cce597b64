# Fixtures on the public API. A test program links this beside the shared or the static library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rdmx_test_support OBJECT ${sources})
target_include_directories(rdmx_test_support PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(rdmx_test_support PRIVATE ${rdmx_quick_options})
target_link_libraries(rdmx_test_support PUBLIC GTest::gtest)
