add_executable(rdmx-overhead main.cpp cases.cpp)
target_compile_options(rdmx-overhead PRIVATE -O2)
target_link_libraries(rdmx-overhead PRIVATE rdmx::rdmx)

add_executable(rdmx-echo-overhead echo.cpp)
target_compile_options(rdmx-echo-overhead PRIVATE -O2)
target_link_libraries(rdmx-echo-overhead PRIVATE rdmx::rdmx)
