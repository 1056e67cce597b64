#!/usr/bin/env bash
# The scripts on systems that are not Debian. Small scripts stand in for those systems' package managers.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

scripts=$here/../../scripts

# make_system [NAME BODY]...: ./bin has the basic tools and those scripts, and no other package manager.
make_system() {
  local tool
  mkdir bin
  for tool in bash awk dirname readlink env; do ln -s "$(command -v $tool)" bin/; done
  set -- sudo 'exec "$@"' "$@"
  while (($#)); do
    install /dev/stdin "bin/$1" <<<"#!$BASH"$'\n'"$2"
    shift 2
  done
}

test_fedora_gets_its_own_missing_packages() {
  make_system dnf 'echo "$*" >dnf.out' rpm '[[ $* != *libnl3-devel && $* != *gtest-devel ]]'
  run install 0 env PATH="$PWD/bin" "$scripts/install-packages" build test guest
  contains dnf.out '^install .*False libnl3-devel gtest-devel$'
  contains install.err "Nothing is installed here for 'guest'"
}

test_another_system_is_told_what_it_needs() {
  make_system
  run install 0 env PATH="$PWD/bin" "$scripts/install-packages" build
  contains install.err "equivalents of Debian's: g\+\+ cmake"
}

test_a_guest_that_cannot_be_had_is_a_skip_except_in_ci() {
  make_system
  run guest 77 env -u CI PATH="$PWD/bin" "$scripts/guest" true
  contains guest.err '^guest: skipped: .* apt'
  run guest 125 env CI=true PATH="$PWD/bin" "$scripts/guest" true
}

test_a_run_ends_with_what_was_skipped_and_why() {
  cat >CTestTestfile.cmake <<'TESTS'
add_test(part printf "a.cpp:3: Skipped\nno XRC\n[  PASSED  ] 4 tests.\n")
add_test(script printf "skipped test_it: no XRC\nchecks: 2 ok, 0 not ok, 1 skipped\n")
add_test(whole sh -c "echo guest: skipped: no network; exit 77")
add_test(broken false)
add_test(absent ./absent)
set_tests_properties(whole PROPERTIES SKIP_RETURN_CODE 77)
TESTS
  run ctest 8 ctest --output-junit results.xml
  run summary 0 "$scripts/lib/summary.py" results.xml
  has_lines summary.out '' 'Cases skipped inside suites that ran:' '    2  no XRC' '' 'Suites skipped whole:' \
    '    1  no network' '' 'In the suites that ran, 6 cases passed and 2 were skipped.' \
    'Suites: 2 passed, 2 failed, 1 skipped'
}

run_checks "$@"
