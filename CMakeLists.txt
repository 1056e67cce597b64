cmake_minimum_required(VERSION 3.25)

# The header is the one place that gives the version.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/rdmx/base/version.hpp)
file(STRINGS include/rdmx/base/version.hpp rdmx_version REGEX "^#define RDMX_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM rdmx_version REPLACE "^.* " "")
list(JOIN rdmx_version . rdmx_version)
project(rdmx VERSION ${rdmx_version} DESCRIPTION "RDMA for C++20 on Linux" LANGUAGES CXX)

option(RDMX_BUILD_PROGRAMS "Build the rdmx tool and the example programs" ${PROJECT_IS_TOP_LEVEL})
option(RDMX_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(RDMX_BUILD_TESTS "Build the tests" OFF)
option(RDMX_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${RDMX_WERROR}>:-Werror>)
include(cmake/minimums.cmake)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # When it optimizes, GCC 12 raises these two inside its own std::string and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD)
  # Joining each target's sources saves most of the compile time.
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)
endif()
if(CMAKE_UNITY_BUILD)
  # Joining sources lets one file's locals shadow another's constants.
  add_compile_options(-Wno-shadow)
endif()

# For sources that are mostly GoogleTest's or CLI11's templates. Optimizing or checking those takes long.
set(rdmx_quick_options -O0 -fno-sanitize=undefined)

include(GNUInstallDirs)
file(RELATIVE_PATH rdmx_bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${rdmx_bin_to_lib}")

add_subdirectory(src)
if(RDMX_BUILD_PROGRAMS)
  add_subdirectory(examples)
  add_subdirectory(src/compat)
  add_subdirectory(src/tool)
endif()
if(RDMX_INSTALL)
  include(cmake/packaging.cmake)
endif()
if(RDMX_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
    add_subdirectory(bench/workloads)
    add_subdirectory(bench/overhead)
    add_subdirectory(bench/connect)
  endif()
endif()
