#!/usr/bin/env bash
# What one connection's life costs at both ends, in a process with one thread and with two.
count=$(dirname "$(readlink -f "$0")")/../../bench/connect/count
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

# measure FIGURE ARGUMENT...
measure() { patience=300 run count 0 "$count" "$1" rdmx "$ipv4" "${@:2}"; }

# at_most LIMIT UNIT
at_most() {
  grep -oE "[0-9.]+ $2" count.out | awk -v limit="$1" '$1 > 0 && $1 <= limit { within++ } END { exit within != 2 }' ||
    fail "that should be at most $1 $2, both times"
}

test_calls_and_allocations_with_64_in_flight() { measure counts 512 64 && at_most 24 calls && at_most 20 allocations; }
# It takes 43, or 45 where holes in the address space keep a queue pair's rings from being unmapped together. The
# fraction is for the few calls that a run makes only once.
test_calls_and_allocations_one_at_a_time() { measure counts 64 1 && at_most 45.3 calls && at_most 20 allocations; }
test_calls_with_pooled_queue_pairs() { measure counts 512 64 1280 && at_most 15 calls; }
test_calls_of_connect_and_listener_fall_with_their_pool() {
  local fresh pooled
  patience=300 run fresh 0 "$count" counts net "$ipv4" 256 32
  patience=300 run pooled 0 "$count" counts net "$ipv4" 512 32 1024
  fresh=$(awk '/^threaded/ {print int($2)}' fresh.out) pooled=$(awk '/^threaded/ {print int($2)}' pooled.out)
  ((pooled > 0 && pooled + 4 <= fresh)) || fail "a connection took $fresh calls without the pool, and $pooled with it"
}
test_instructions_with_64_in_flight() { measure instructions 256 64 && at_most 30000 instructions; }

run_checks "$@"
