add_executable(rdmx-bench main.cpp batches.cpp connections.cpp crowds.cpp echo.cpp partner.cpp streams.cpp transfers.cpp)
target_compile_options(rdmx-bench PRIVATE -O2)
target_link_libraries(rdmx-bench PRIVATE rdmx::rdmx)
