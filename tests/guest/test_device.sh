#!/usr/bin/env bash
script=$(dirname "$(readlink -f "$0")")/../../scripts/test-device
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

RDMX_PROGRAMS=$(dirname "$(command -v rdmx-behaviour-tests)")
export RDMX_PROGRAMS

test_the_named_device_is_tested() {
  run suite 0 "$script" "${driver}0" --gtest_filter='Pool.BadOptions*'
  contains suite.out "^Testing ${driver}0 at $ipv4$"
  contains suite.out 'PASSED  . 1 test'
}

test_an_unknown_device_is_refused() {
  run suite 2 "$script" mlx5_9
  contains suite.err "devices: ${driver}0$"
}

run_checks "$@"
