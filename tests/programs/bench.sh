#!/usr/bin/env bash
# scripts/bench on rows whose figures are known, and every workload once. Nothing here is timed.
root=$(dirname "$(readlink -f "$0")")/../..
# shellcheck source=tests/support/checks.sh
source "$root/tests/support/checks.sh"

bench() { "$root/scripts/bench" --programs "$BUILD/bin" --rows . "$@"; }

# row NAME OURS PEER [LINE...]
row() {
  [[ -e made.toml ]] || printf '%s\n' 'work = "a | b"' 'unit = "s"' 'better = "lower"' 'peer_name = "them"' >made.toml
  printf '%s\n' "[$1]" "ours = '$2'" "peer = '$3'" "${@:4}" >>made.toml
}

test_check_names_each_missed_target() {
  row met 'echo 1 s' 'echo 2 s' 'least_ratio = 2' 'most = 1' 'most_added = 0'
  row slow 'echo 1 s' 'echo 2 s' 'least_ratio = 0.97' 'better = "higher"'
  row costly 'echo 40 s' 'echo 10 s' 'most = 30' 'most_added = 25'
  run met 0 bench --rounds 1 --check made/met
  run unchecked 0 bench --rounds 1
  run checked 1 bench --rounds 1 --check
  grep '^bench:' checked.err >missed
  has_lines missed 'bench: made/slow missed its target: the ratio to them is 0.500, under 0.97' \
    'bench: made/costly missed its target: 40 s is over 30; 30 s more than them is over 25'
}

test_sides_take_turns_and_the_page_keeps_other_rows() {
  row turns "echo ours >>$PWD/order; echo \$(wc -l <$PWD/order) s" "echo peer >>$PWD/order; echo 8 s"
  row once 'echo 3 s' 'echo 6 s' 'exact = true'
  printf '%s\n' before '<!-- scripts/bench --write -->' after >page.md
  run first 0 bench --rounds 3 made/turns --write --page page.md
  run second 0 bench made/once --write --page page.md
  has_lines order ours peer peer ours ours peer
  tail -n 3 page.md >end
  has_lines end '| made/turns | a \| b | 4.00 s (1.00–5.00) | them | 8.00 s (8.00–8.00) | 2.00 (1.60–8.00) | none |' \
    '| made/once | a \| b | 3.00 s | them | 6.00 s | 2.00 | none |' after
  contains page.svg '>made/turns<'
}

test_rows_share_a_peer_and_one_without_a_target_takes_three_rounds() {
  row first "echo first >>$PWD/order; echo 1 s" "echo peer >>$PWD/order; echo 2 s" 'least_ratio = 2'
  row second "echo second >>$PWD/order; echo 4 s" "echo peer >>$PWD/order; echo 2 s"
  run shared 0 bench --check
  sort order | uniq -c | tr -s ' ' >counts
  has_lines counts ' 9 first' ' 9 peer' ' 3 second'
  contains shared.out '^made/second .* 0\.50 '
}

test_failures_and_bad_rows_are_errors() {
  row fails 'echo 1 s; exit 3' 'echo 1 s'
  row silent 'echo 1 s' 'true'
  run failed 2 bench --rounds 1
  contains failed.err 'made/fails was not measured: .* ended with status 3'
  contains failed.err 'made/silent was not measured: .* printed no positive figure'
  run unknown 2 bench other
  contains unknown.err "no row matches 'other'"
  row mistyped true true 'least_ration = 1'
  run mistyped 2 bench
  contains mistyped.err "\[mistyped\]: 'least_ration' is none of"
}

test_every_workload_runs() {
  run rows 0 "$root/scripts/bench" --list
  local work
  for work in latency:8 echo:8 sends:8 sends:70000 writes:70000 reads:70000 copies:8 connections:8 tcp-connections:8 \
    stream:64 stream:1048576 tcp:64 polled-tcp:1048576 threads:8 empty-polls:4; do
    RDMX_BACKEND=embedded run work 0 rdmx-bench "${work%:*}" 127.0.0.1 20 "${work#*:}"
    contains work.out '^[0-9.e+-]+ (ns|µs|GB/s)$'
  done
  for work in batches verbs-batches; do
    RDMX_BACKEND=embedded run work 0 rdmx-bench $work 127.0.0.1 20 4096
    contains work.out '^[0-9.e+-]+ µs$'
  done
  for work in latency echo sends; do
    RDMX_BACKEND=embedded run alone 0 rdmx-bench "$work" 127.0.0.1 600 one-thread
    contains alone.out '^[0-9.e+-]+ (µs|GB/s)$'
  done
}

run_checks "$@"
