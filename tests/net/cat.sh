#!/usr/bin/env bash
# rdmx-cat between two processes, on whichever back end the environment chooses.
# shellcheck disable=SC2016
# shellcheck source=tests/support/checks.sh
source "$(dirname "$(readlink -f "$0")")/../support/checks.sh"
export RDMX_FABRIC=cat-$$
host=${RDMX_TEST_ADDRESS:-127.0.0.1}

# from FILE COMMAND...
from() { exec "${@:2}" <"$1"; }

# serve COMMAND...: starts a server, and sets `address` to where it listens.
serve() {
  : >server.err
  start server "$@"
  eventually grep -q '^listening on .*:' server.err
  address=$(sed -n 's/^listening on //p' server.err)
}

test_bytes_go_both_ways_at_once() {
  head -c 1500001 /dev/urandom >up
  head -c 700003 /dev/urandom >down
  serve from down rdmx-cat --listen "$host:0"
  run client 0 from up rdmx-cat "$address"
  finish server
  cmp up server.out
  cmp down client.out
}

# The server's answer needs the end of the request, so only a half close gets it.
test_half_close_lets_the_server_answer_both_ways() {
  mkfifo answer
  seq 20000 >request
  serve bash -c 'set -o pipefail; rdmx-cat --listen "$0" <answer | wc -l >answer' "$host:0"
  run client 0 from request rdmx-cat "$address"
  finish server
  has_lines client.out 20000
}

test_echo_through_a_pipe_does_not_deadlock() {
  mkfifo back
  head -c 5000000 /dev/urandom >up
  serve bash -c 'rdmx-cat --listen "$0" <back | cat >back' "$host:0"
  run client 0 from up rdmx-cat "$address"
  finish server
  cmp up client.out
}

test_a_killed_peer_is_a_failure() {
  serve from /dev/null rdmx-cat --listen "$host:0"
  start client from /dev/zero rdmx-cat "$address"
  eventually has_printed server
  signal KILL client
  finish server 1
  contains server.err '^rdmx-cat: .*the peer has exited'
}

test_a_stranger_is_turned_away() {
  echo text >up
  serve from /dev/null rdmx-cat --listen "$host:0"
  run stranger 1 rdmx-echo-client "$address" hello
  run client 0 from up rdmx-cat "$address"
  finish server
  has_lines server.out text
  contains server.err 'does not speak the rsockets protocol'
}

test_mistakes() {
  run program 1 rdmx-cat
  contains program.err 'give HOST:PORT'
  run program 1 rdmx-cat "$host:9"
  contains program.err "$host:9.*nobody is listening"
  run program 1 bash -c 'rdmx-cat "$0" <&-' "$host:9"
  contains program.err 'standard input: Bad file descriptor'
  serve from /dev/zero rdmx-cat --listen "$host:0"
  run client 1 bash -c 'rdmx-cat "$0" >/dev/full' "$address"
  contains client.err 'write standard output: No space left'
}

run_checks "$@"
