#!/usr/bin/env bash
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"

export RDMX_BACKEND=embedded RDMX_FABRIC=destroying-$$

test_destroying_an_id_costs_no_more_among_10000_than_among_1000() {
  local ids
  for ids in 1000 10000; do patience=300 run $ids 0 "$here/../../bench/connect/count" instructions destroy 127.0.0.1 $ids 1; done
  read -r _ few _ <1000.out
  read -r _ many _ <10000.out
  ((few > 0 && many > 0 && many * 100 <= few * 125)) || fail "each of 1,000 took $few instructions, and each of 10,000 $many"
}

run_checks "$@"
