#!/usr/bin/env bash
# CMake refuses what is older than docs/getting-started.md allows, and says why. CXX is the compiler.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

# configures STATUS [CMAKE_OPTION...]: what CMake says is then in said.out, on one line.
configures() {
  run cmake "$1" cmake -S "$here/../.." -B build -G Ninja -DRDMX_BUILD_PROGRAMS=OFF "${@:2}"
  tr -s '\n ' ' ' <cmake.err >said.out
}

# with_kernel_headers MAJOR MINOR
with_kernel_headers() {
  mkdir -p linux
  printf '#define KERNEL_VERSION(a, b, c) (a * 65536 + b * 256 + c)\n#define LINUX_VERSION_CODE KERNEL_VERSION(%d, %d, 0)\n' \
    "$@" >linux/version.h
  export CXXFLAGS=-I$PWD
}

with_rdma_core() {
  printf 'Name: libibverbs\nDescription: old\nVersion: 1.14.%d.0\n' "$1" >libibverbs.pc
  export PKG_CONFIG_PATH=$PWD
}

test_an_old_compiler_is_refused() {
  configures 1 '-DCMAKE_CXX_FLAGS=-w -U__GNUC__ -D__GNUC__=11 -U__clang_major__ -D__clang_major__=18'
  contains said.out 'needs GCC 12 or Clang 19, or later, and .* is version 1[18]\.'
}

test_old_kernel_headers_are_refused_until_they_are_replaced() {
  with_kernel_headers 5 14
  configures 1
  contains said.out 'needs the headers of Linux 5\.15 or later'
  with_kernel_headers 5 15
  configures 0
}

test_an_old_rdma_core_is_refused_unless_it_is_left_out() {
  with_rdma_core 39
  configures 0
  with_rdma_core 38
  configures 1
  contains said.out 'needs rdma-core 39 or later, and this is 38.* -DCMAKE_CXX_FLAGS=-DRDMX_WITHOUT_LIBIBVERBS'
  configures 0 -DCMAKE_CXX_FLAGS=-DRDMX_WITHOUT_LIBIBVERBS
}

run_checks "$@"
