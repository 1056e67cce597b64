#!/usr/bin/env bash
# The RPC example between two processes, on whichever back end the environment chooses.
# shellcheck source=tests/support/checks.sh
source "$(dirname "$(readlink -f "$0")")/../support/checks.sh"
export RDMX_FABRIC=rpc-$$
host=${RDMX_TEST_ADDRESS:-127.0.0.1}
# A delay that no test waits for, and a timeout that only a failing test does.
hour=3600000
patient=(--timeout 600000)

# serve PORT [OPTION...]: starts a server, and sets `address` to where it listens.
serve() {
  rm -f server.out
  start server rdmx-rpc --listen "$host:$1" "${@:2}"
  eventually has_printed server
  address=$(sed -n 's/^listening on //p' server.out)
}

stops_cleanly() {
  signal TERM server
  finish server
  [[ ! -s server.err ]]
}

test_calls_of_every_size_share_a_stream() {
  local sizes=(16 67108864 0 131064 4096 1000003) number
  serve 0
  run client 0 rdmx-rpc "${patient[@]}" "$address" "$(IFS=, && echo "${sizes[*]}")"
  for number in "${!sizes[@]}"; do contains client.out "^call $((number + 1)): ${sizes[number]} bytes$"; done
  stops_cleanly
}

test_replies_overtake_a_slow_call() {
  serve 0
  start client rdmx-rpc "${patient[@]}" "$address" "16@$hour$(printf ',%d' {1..500})"
  eventually grep -q '^call 501: 500 bytes$' client.out
  eventually test "$(wc -l <client.out)" = 500
  ! grep -q '^call 1:' client.out || fail 'the slow call has ended'
  # The calls of a client that has gone do not hold up a shutdown.
  signal KILL client
  finish client 137
  run other 0 rdmx-rpc "${patient[@]}" "$address" 16
  signal TERM server
  finish server
}

test_timeout_ends_one_call_and_its_late_reply_is_dropped() {
  serve 0
  run client 1 rdmx-rpc --timeout 2000 "$address" 16@2100,32/64@200
  has_lines client.out 'call 2: 32 bytes' 'call 1: get the result of a promise: the deadline passed' 'call 3: 64 bytes'
  has_lines client.err 'rdmx-rpc: calls that failed: 1'
  stops_cleanly
}

test_timeout_in_the_middle_of_a_request_leaves_the_stream_whole() {
  serve 0
  start client rdmx-rpc --timeout 3000 "$address" "16@$hour,16/4000000,4000000/32"
  eventually has_printed client
  signal STOP server
  eventually grep -q '^call 3: .*deadline passed' client.out
  signal CONT server
  finish client 1
  contains client.out '^call 4: .*deadline passed'
  contains client.out '^call 5: 32 bytes$'
  stops_cleanly
}

test_shutdown_answers_the_calls_in_progress() {
  serve 0
  start client rdmx-rpc "${patient[@]}" "$address" 300000@1000,16
  eventually has_printed client
  stops_cleanly
  finish client
  has_lines client.out 'call 2: 16 bytes' 'call 1: 300000 bytes'
}

test_shutdown_gives_up_after_its_timeout() {
  serve 0 --timeout 100
  start client rdmx-rpc "${patient[@]}" "$address" "16@$hour,16"
  eventually has_printed client
  signal INT server
  finish server 1
  contains server.err 'tasks left: 1.*deadline passed'
  finish client 1
}

test_client_reconnects_to_a_restarted_server() {
  serve 0
  start client rdmx-rpc "${patient[@]}" "$address" "16@$hour,16/300000@500,32"
  eventually has_printed client
  signal KILL server
  finish server 137
  eventually grep -q '^call 1: ' client.out
  serve "${address##*:}"
  finish client 1
  has_lines client.err 'rdmx-rpc: calls that failed: 1'
  contains client.out '^call 3: 300000 bytes$'
  contains client.out '^call 4: 32 bytes$'
  stops_cleanly
}

test_server_turns_a_stranger_away_and_goes_on() {
  serve 0
  run stranger 1 rdmx-echo-client "$address" hello
  run client 0 rdmx-rpc "${patient[@]}" "$address"
  has_lines client.out 'call 1: 16 bytes'
}

test_mistakes() {
  local calls
  for calls in '' x '16,' 16@ 16:1 67108865 1@3600001; do
    run program 1 rdmx-rpc "$host:9" "$calls"
    contains program.err 'no list of calls'
  done
  run program 1 rdmx-rpc
  contains program.err 'give HOST:PORT'
  run program 1 rdmx-rpc --timeout 300 "$host:9"
  contains program.out "^call 1: .*$host:9"
}

run_checks "$@"
