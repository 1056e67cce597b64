#!/usr/bin/env bash
script=$(dirname "$(readlink -f "$0")")/../../scripts/test-device
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

RDMX_PROGRAMS=$(dirname "$(command -v rdmx-behaviour-tests)")
export RDMX_PROGRAMS RDMX_REPORT=report.out

# ends_with LINE: it is the last line of both the output and the report.
ends_with() {
  tail -qn 1 suite.out report.out >last.out
  has_lines last.out "$1" "$1"
}

test_the_named_device_is_tested_and_described() {
  run suite 0 "$script" "${driver}0" --gtest_brief=1 --gtest_filter='Pool.BadOptions*:Xrc.A*'
  contains suite.out "^Testing ${driver}0 at $ipv4$"
  contains suite.out "^The report is $PWD/report.out$"
  ends_with '1 passed, 0 failed, 4 skipped'
  contains report.out '^version: rdmx [0-9]'
  contains report.out '^commit: .'
  contains report.out "^kernel: Linux $(uname -r | cut -d. -f1,2)"
  contains report.out '^rdma-core: [0-9]'
  contains report.out '^firmware: .'
  contains report.out 'shared_receive_queues'
  contains report.out 'vendor_part_id'
  contains report.out ' OK . Pool.BadOptions'
  contains report.out 'SKIPPED . Xrc.AFileHasOneDomain'
  contains report.out '^the device has no XRC$'
}

# With this setting every fixture throws.
test_failures_are_shown_and_counted() {
  RDMX_VERBS=mistyped run suite 1 "$script" "${driver}0" --gtest_filter='Xrc.A*'
  ends_with '0 passed, 4 failed, 0 skipped'
  contains suite.out 'exception.*mistyped'
  contains report.out 'exception.*mistyped'
}

test_a_crash_is_a_failure_of_the_test_that_ran() {
  RDMX_VERBS=mistyped run suite 1 "$script" "${driver}0" --gtest_filter='Xrc.A*' --gtest_catch_exceptions=0
  ends_with '0 passed, 1 failed, 0 skipped'
  contains report.out 'status 134 in Xrc\.A.*not run: 3$'
  contains report.out 'what.*mistyped'
}

test_a_crash_after_the_last_test_is_a_failure() {
  printf '#!/bin/sh\n"%s" "$@"\nkill -s KILL $$\n' "$RDMX_PROGRAMS/rdmx-behaviour-tests" >rdmx-behaviour-tests
  chmod +x rdmx-behaviour-tests
  RDMX_PROGRAMS=$PWD run suite 1 "$script" "${driver}0" --gtest_filter='Pool.BadOptions*'
  ends_with '1 passed, 1 failed, 0 skipped'
  contains report.out 'status 137 outside any test'
}

test_a_run_that_tests_nothing_fails() {
  run suite 1 "$script" "${driver}0" --gtest_filter=Absent
  ends_with '0 passed, 0 failed, 0 skipped'
  run suite 1 "$script" "${driver}0" --gtest_filter='Xrc.A*'
  ends_with '0 passed, 0 failed, 4 skipped'
}

test_an_unknown_device_is_refused() {
  run suite 2 "$script" mlx5_9
  contains suite.err "devices: ${driver}0$"
}

run_checks "$@"
