#!/usr/bin/env bash
# What cmake --install gives. BUILD is the build folder, and CXX and CXXFLAGS are what it was built with.
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"

install_here() {
  cmake --install "$BUILD" --prefix "$PWD/prefix" >install.out
  libraries=$(dirname "$(find "$PWD/prefix" -name librdmx.so)")
}

test_nothing_links_rdma_core() {
  local file
  install_here
  for file in "$libraries/librdmx.so" prefix/bin/*; do
    ldd "$file" >needed.out
    contains needed.out libnl-3
    if grep -E 'librdmacm|libibverbs' needed.out; then fail "$file links rdma-core"; fi
  done
}

test_programs_run_with_the_installed_library() {
  local program
  install_here
  for program in rping udaddy ucmatose; do
    ldd "prefix/bin/rdmx-$program" >needed.out
    contains needed.out "librdmx.so.* => $(pwd -P)/prefix/"
    run program 0 "prefix/bin/rdmx-$program" --help
    contains program.out "Usage: rdmx-$program"
  done
}

test_every_public_header_is_installed() {
  install_here
  diff -r "$here/../../include/rdmx" prefix/include/rdmx
}

test_an_application_builds_against_the_shared_and_the_static_library() {
  local flags program
  read -ra flags <<<"$CXXFLAGS"
  install_here
  "$CXX" -std=c++20 "${flags[@]}" -Iprefix/include -c "$here/consumer.cpp"
  "$CXX" "${flags[@]}" consumer.o -o shared -L"$libraries" -Wl,-rpath,"$libraries" -lrdmx
  "$CXX" "${flags[@]}" consumer.o -o static "$libraries/librdmx.a" -lnl-3
  for program in shared static; do
    run $program 0 ./$program
    has_lines $program.out address_in_use 0.0.0.0:7471
  done
}

run_checks "$@"
