find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

add_library(rdmx_example_support STATIC common/command_line.cpp common/connecting.cpp common/node.cpp)
target_link_libraries(rdmx_example_support PUBLIC rdmx::rdmx Threads::Threads PRIVATE CLI11::CLI11)
# CLI11 runs once, and optimizing it takes longer than compiling all the examples.
set_source_files_properties(common/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

# Each source in this folder is one program.
file(GLOB examples CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(rdmx-${name} ${source})
  target_link_libraries(rdmx-${name} PRIVATE rdmx_example_support)
  install(TARGETS rdmx-${name})
endforeach()
