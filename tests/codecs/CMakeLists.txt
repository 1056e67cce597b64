# The connection manager's messages on the wire. Tests build and read them; the library leaves them to the kernel.
add_library(rdmx_test_codecs OBJECT cm_messages.cpp)
target_include_directories(rdmx_test_codecs PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rdmx_test_codecs PUBLIC rdmx::static)
