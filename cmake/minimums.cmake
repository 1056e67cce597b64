# Refuses a system that is older than docs/getting-started.md allows, before the compiler does so less clearly.
include(CheckCXXSourceCompiles)
include(CheckIncludeFileCXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "rdmx is for Linux only, not ${CMAKE_SYSTEM_NAME}")
endif()

set(rdmx_minimum_GNU 12)
set(rdmx_minimum_Clang 19)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${rdmx_minimum_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "rdmx needs GCC 12 or Clang 19, or later, and ${CMAKE_CXX_COMPILER} is version "
    "${CMAKE_CXX_COMPILER_VERSION}. Install one, and name it in a new build folder, as in -DCMAKE_CXX_COMPILER=g++-12")
endif()

check_cxx_source_compiles("#include <linux/version.h>
  static_assert(LINUX_VERSION_CODE >= KERNEL_VERSION(5, 15, 0));
  int main() {}" RDMX_KERNEL_HEADERS_SUFFICE)
if(NOT RDMX_KERNEL_HEADERS_SUFFICE)
  # The next run looks again.
  unset(RDMX_KERNEL_HEADERS_SUFFICE CACHE)
  message(FATAL_ERROR "rdmx needs the headers of Linux 5.15 or later, and the compiler finds older ones or none. "
    "They are in linux-libc-dev, or kernel-headers")
endif()

check_cxx_source_compiles("#include <linux/version.h>
  static_assert(LINUX_VERSION_CODE >= KERNEL_VERSION(6, 0, 0));
  int main() {}" RDMX_KERNEL_HEADERS_HAVE_FLEXIBLE_ARRAYS)
if(NOT RDMX_KERNEL_HEADERS_HAVE_FLEXIBLE_ARRAYS)
  # Their commands end in arrays of no length, for which the compiler asks for an initializer.
  add_compile_options(-Wno-missing-field-initializers)
endif()

# rdma-core's headers hold no version. Its release is the third number of libibverbs' version, as in 1.14.44.0.
check_include_file_cxx(infiniband/verbs.h RDMX_HAS_VERBS_HEADER)
find_package(PkgConfig QUIET)
if(RDMX_HAS_VERBS_HEADER AND PKG_CONFIG_FOUND AND NOT CMAKE_CXX_FLAGS MATCHES RDMX_WITHOUT_LIBIBVERBS)
  execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --modversion libibverbs OUTPUT_VARIABLE rdmx_verbs_version ERROR_QUIET)
  if(rdmx_verbs_version MATCHES "^1\\.[0-9]+\\.([0-9]+)" AND CMAKE_MATCH_1 LESS 39)
    message(FATAL_ERROR "rdmx needs rdma-core 39 or later, and this is ${CMAKE_MATCH_1}. Upgrade libibverbs-dev, or "
      "rdma-core-devel; or build a library that drives no adapter, with "
      "-DCMAKE_CXX_FLAGS=-DRDMX_WITHOUT_LIBIBVERBS -DRDMX_BUILD_PROGRAMS=OFF")
  endif()
endif()
