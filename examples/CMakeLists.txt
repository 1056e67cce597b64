find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(ASIO_INCLUDE_DIR asio/io_context.hpp)

add_library(rdmx_example_support STATIC common/command_line.cpp common/node.cpp common/options.cpp)
target_link_libraries(rdmx_example_support PUBLIC rdmx::rdmx Threads::Threads PRIVATE CLI11::CLI11)
# CLI11 runs once, and optimizing it takes longer than compiling all the examples.
set_source_files_properties(common/command_line.cpp PROPERTIES COMPILE_OPTIONS "${rdmx_quick_options}"
  SKIP_UNITY_BUILD_INCLUSION ON)

# Each source in this folder is one program.
file(GLOB examples CONFIGURE_DEPENDS *.cpp)
if(NOT ASIO_INCLUDE_DIR)
  message(STATUS "Asio was not found, so rdmx-echo-asio is not built")
  list(FILTER examples EXCLUDE REGEX "/echo_asio.cpp$")
endif()
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  string(REPLACE _ - name ${name})
  add_executable(rdmx-${name} ${source})
  target_link_libraries(rdmx-${name} PRIVATE rdmx_example_support)
  install(TARGETS rdmx-${name})
endforeach()

target_link_libraries(rdmx-copy PRIVATE ZLIB::ZLIB)
if(ASIO_INCLUDE_DIR)
  target_include_directories(rdmx-echo-asio SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
endif()
