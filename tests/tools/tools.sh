#!/usr/bin/env bash
# Correct programs are clean under ThreadSanitizer, AddressSanitizer and Valgrind, and a real race is still found.
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"
export RDMX_BACKEND=embedded RDMX_FABRIC=tools-$$

# build [COMPILER_OPTION...]
build() {
  "$CXX" -std=c++20 -g "$@" "$here/verbs_program.cpp" -o verbs -lrdmacm -libverbs &
  "$CXX" -std=c++20 -g "$@" "$here/cxx_program.cpp" -o cxx -I"$here/../../include" -L"$BUILD/lib" -lrdmx \
    -Wl,-rpath,"$BUILD/lib"
  wait $!
}

# both_are_clean PREFIX...
both_are_clean() {
  run cxx 0 "$@" ./cxx
  run verbs 0 "$BUILD/bin/rdmx" run -- "$@" ./verbs
  # A line that begins with --PID-- is Valgrind's about itself: version 3.19 says that it lacks pidfd_open.
  if grep -Ev '^--[0-9]+-- ' cxx.err verbs.err; then fail 'the tool had something to say'; fi
}

# Older sanitizers cannot start under the address randomization of newer kernels, hence setarch.
test_thread_sanitizer() {
  build -fsanitize=thread
  both_are_clean setarch -R
  run racy 66 setarch -R "$BUILD/bin/rdmx" run -- ./verbs race
  contains racy.err 'ThreadSanitizer: data race'
}

test_address_sanitizer() {
  build -fsanitize=address
  both_are_clean setarch -R
}

test_valgrind() {
  needs valgrind
  build
  both_are_clean valgrind -q -q --fair-sched=try --leak-check=full --error-exitcode=9
}

run_checks "$@"
