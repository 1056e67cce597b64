#!/usr/bin/env bash
# What cmake --install and CPack give. BUILD is the build folder, and CXX is what it was built with.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

install_here() {
  cmake --install "$BUILD" --prefix "$PWD/elsewhere" >install.out
  mv elsewhere prefix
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

test_the_man_page_is_installed() {
  install_here
  cmp "$here/../../docs/rdmx.1" prefix/share/man/man1/rdmx.1
}

test_find_package_gives_the_shared_and_the_static_library() {
  install_here
  build_application "-DCMAKE_PREFIX_PATH=$PWD/prefix"
  transfers application/with-rdmx
  transfers application/with-static
  if ldd application/with-static | grep librdmx; then fail "it is not static"; fi
}

test_pkg_config_builds_a_transfer_and_a_test_on_the_mock() {
  local flags
  install_here
  read -ra flags <<<"$(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs rdmx) -Wl,-rpath,$libraries"
  "$CXX" -std=c++20 "$here/application/transfer.cpp" -o transfer "${flags[@]}"
  transfers ./transfer
  "$CXX" -std=c++20 "$here/mock_user.cpp" -o mock-user "${flags[@]}"
  run mock 0 ./mock-user
  has_lines mock.out address_in_use 0.0.0.0:7471
}

test_the_debian_package_names_its_needs_and_builds_an_application() {
  needs dpkg-shlibdeps file
  cpack --config "$BUILD/CPackConfig.cmake" -B package
  dpkg-deb --field package/rdmx_*.deb Depends >depends.out
  contains depends.out libnl-3-200
  if grep librdmacm depends.out; then fail "it depends on librdmacm"; fi
  dpkg-deb --info package/rdmx_*.deb shlibs | cut -d' ' -f1,2 >provided.out
  has_lines provided.out 'librdmx 1'
  dpkg-deb --extract package/rdmx_*.deb root
  build_application "-DCMAKE_PREFIX_PATH=$PWD/root/usr"
  transfers application/with-rdmx
  run devices 0 root/usr/bin/rdmx devices
  contains devices.out rdmx0
}

# A line may be added to the list. To remove or change one breaks programs, and needs a new soname.
test_the_library_exports_what_is_listed_under_a_versioned_soname() {
  readelf --dynamic "$BUILD/lib/librdmx.so" >dynamic.out
  contains dynamic.out 'soname: .librdmx\.so\.1.$'
  "$here/list-exports" "$BUILD/lib/librdmx.so" | diff "$here/exports.txt" - ||
    fail "if that is meant, run: tests/packaging/list-exports build/lib/librdmx.so >tests/packaging/exports.txt"
}

run_checks "$@"
