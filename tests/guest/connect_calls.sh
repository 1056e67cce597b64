#!/usr/bin/env bash
# System calls for one connection's life, at both ends, with 64 in flight.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

mount -t tracefs none /sys/kernel/tracing

# takes_at_most LIMIT ARGUMENT...
takes_at_most() {
  run count 0 rdmx-connect-bench calls rdmx "$ipv4" "${@:2}"
  cat count.out
  awk -v limit="$1" '{ exit !($1 > 0 && $1 <= limit) }' count.out || fail "that is over $1"
}

test_fresh_queue_pairs() { takes_at_most 30 512 64; }
test_pooled_queue_pairs() { takes_at_most 18 1024 64 1024; }

run_checks "$@"
