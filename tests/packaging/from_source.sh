#!/usr/bin/env bash
# Builds the library afresh as users will, which takes minutes; .ci/run calls this, and scripts/test does not.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

root=$(readlink -f "$here/../..")
# shellcheck source=scripts/lib/debian.sh
source "$root/scripts/lib/debian.sh"
"$root/scripts/install-packages" build toolchains cross

# A repository of the working tree as it is now.
publish() {
  mkdir rdmx
  git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" --null -T - --ignore-failed-read -c | tar -C rdmx -x
  git -C rdmx init --quiet --initial-branch main
  git -C rdmx add .
  git -C rdmx -c user.name=test -c user.email= commit --quiet --message test
  fetched=("-DRDMX_URL=file://$PWD/rdmx" -DRDMX_WERROR=ON)
  for package in PkgConfig CLI11 nlohmann_json ZLIB GTest; do fetched+=("-DCMAKE_DISABLE_FIND_PACKAGE_$package=ON"); done
}

test_fetch_content_with_clang_builds_only_the_library() {
  publish
  build_application "${fetched[@]}" -DCMAKE_CXX_COMPILER=clang++-19
  transfers application/with-rdmx
  transfers application/with-static
  find application -type f -executable ! -path '*/CMakeFiles/*' ! -path '*/rdmx-src/*' -printf '%f\n' | sort >built.out
  sed -i 's/\.so\..*/.so/' built.out
  has_lines built.out librdmx.so with-rdmx with-static
  cmake --install application --prefix "$PWD/prefix"
  [[ ! -e prefix ]] || fail "an application's install took rdmx's files with it"
}

# The root has no header of rdma-core's, so this is also the build without libibverbs.
test_arm64_builds_with_only_libnl_and_runs_under_emulation() {
  local libraries=$PWD/arm64/lib/aarch64-linux-gnu
  publish
  use_debian arm64 bookworm
  debian_unpack arm64 libnl-3-200 libnl-3-dev
  build_application "${fetched[@]}" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ "-DCMAKE_SYSROOT=$PWD/arm64" "-DRDMX_LIBNL_LIBRARY=$libraries/libnl-3.so.200" \
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$libraries:/usr/aarch64-linux-gnu/lib"
  transfers qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$libraries" application/with-rdmx
}

test_arm64_has_the_layouts_that_the_libibverbs_provider_expects() {
  printf '#include "%s"\n' "$root"/src/providers/libibverbs/*.cpp >provider.cpp
  printf '#ifndef RDMX_WITH_LIBIBVERBS\n#error the provider was left out\n#endif\n' >>provider.cpp
  aarch64-linux-gnu-g++ -std=c++20 -fsyntax-only -Wall -Wextra -Werror -DRDMX_VERSION='""' \
    -I"$root/include" -I"$root/src" provider.cpp
}

run_checks "$@"
