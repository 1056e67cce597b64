#!/usr/bin/env bash
# The echo and copy examples between two processes, on whichever back end the environment chooses.
# shellcheck source=tests/support/checks.sh
source "$(dirname "$(readlink -f "$0")")/../support/checks.sh"
export RDMX_FABRIC=net-examples-$$
host=${RDMX_TEST_ADDRESS:-127.0.0.1}

# serve COMMAND...: starts a server, and sets `address` to where it listens.
serve() {
  rm -f server.out
  start server "$@"
  eventually has_printed server
  address=$(sed -n 's/^listening on //p' server.out)
}

echoes() {
  local longest
  longest=$(printf '%04096d' 7)
  serve "$1" "$host:0"
  run client 0 rdmx-echo-client "$address" hello '' "$longest"
  has_lines client.out hello '' "$longest"
  run client 1 rdmx-echo-client "$address" "x$longest"
  contains client.err '4097 bytes.*4096'
  run client 0 rdmx-echo-client "$address" again
  has_lines client.out again
}

echoes_and_stops() {
  echoes "$1"
  signal TERM server
  finish server
}

test_echo_server() { echoes rdmx-echo-server; }
test_echo_under_epoll() { echoes_and_stops rdmx-echo-epoll; }
test_echo_under_asio() { echoes_and_stops rdmx-echo-asio; }

test_echo_mistakes() {
  run client 1 rdmx-echo-client "$host:9" hello
  contains client.err "^rdmx-echo-client: .*$host:9.*nobody is listening"
  run program 1 rdmx-echo-server
  contains program.err usage
  run program 1 rdmx-echo-server "$host:70000"
  contains program.err 70000
}

copies() {
  serve rdmx-copy --listen "$host:0" copy
  run client 0 rdmx-copy "$1" "$address"
  finish server
  cmp "${2:-$1}" copy
}

test_copy_of_any_size() {
  local size
  for size in 0 1 524288 5000001; do
    head -c $size /dev/urandom >original
    copies original
    contains server.out "^received $size bytes"
  done
  contains client.err '^5000001 of 5000001 bytes \(100%\)$'
  contains server.err '100%'
}

test_copy_reports_the_standard_checksum() {
  printf 123456789 >original
  copies original
  has_lines client.out 'sent 9 bytes, CRC-32 cbf43926.'
}

test_copy_from_a_pipe_keeps_the_mode_of_the_file_it_replaces() {
  head -c 600000 /dev/urandom >original
  install -m 600 /dev/null copy
  mkfifo pipe
  start writer dd if=original of=pipe
  copies pipe original
  [[ $(stat -c %a copy) == 600 ]]
}

test_copy_that_is_cut_off_leaves_the_old_file() {
  echo old >copy
  serve rdmx-copy --listen "$host:0" copy
  start client rdmx-copy /dev/zero "$address"
  eventually test -s server.err
  signal KILL client
  finish server 1
  contains server.err 'rdmx-copy: '
  has_lines copy old
  [[ -z $(find . -name '.rdmx-copy-*') ]]
}

test_copy_tells_the_sender_of_a_full_disk() {
  head -c 3000000 /dev/zero >original
  serve rdmx-copy --listen "$host:0" /dev/full
  run client 1 rdmx-copy original "$address"
  finish server 1
  contains client.err 'the receiver says: .*No space left'
}

test_copy_turns_strangers_away_and_goes_on() {
  echo text >original
  serve rdmx-copy --listen "$host:0" copy
  run stranger 1 rdmx-echo-client "$address" hello
  run client 0 rdmx-copy original "$address"
  finish server
  cmp original copy
}

test_copy_mistakes() {
  run program 1 rdmx-copy missing "$host:9"
  contains program.err 'open missing: No such file'
  run program 1 rdmx-copy . "$host:9"
  contains program.err 'is a directory'
  run program 1 rdmx-copy --listen "$host:0" nowhere/copy
  contains program.err 'create nowhere/copy: No such file'
  run program 1 rdmx-copy file
  contains program.err 'give either'
}

run_checks "$@"
