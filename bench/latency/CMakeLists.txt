add_executable(rdmx-latency main.cpp)
target_compile_options(rdmx-latency PRIVATE -O2)
target_link_libraries(rdmx-latency PRIVATE rdmx::rdmx)
