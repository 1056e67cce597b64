#!/usr/bin/env bash
# The programs between two processes on the embedded device.
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"
export RDMX_BACKEND=embedded RDMX_FABRIC=programs-$$

# The server gives no sign that it listens, so the client tries until it does.
reaches_server() {
  "$@" >client.out 2>client.err && return
  contains client.err 'nobody is listening'
  return 1
}

test_demo_says_which_device_it_used() {
  RDMX_PROGRAMS=$BUILD/bin run demo 0 "$here/../../scripts/demo"
  grep '^ping data' demo.out >pings.out
  has_pings pings.out 'ping data' 64 3
  contains demo.out '^return status 0$'
  contains demo.out 'passed between two processes, on the embedded device rdmx0\.$'
}

test_rping_with_large_pings_and_own_queue_pairs_over_ipv6() {
  start server rdmx-rping -s -a ::1 -S 65000 -q -v
  eventually reaches_server rdmx-rping -c -a ::1 -S 65000 -q -v -V -C 60
  finish server
  has_pings client.out 'ping data' 65000 60
  has_pings server.out 'server ping data' 65000 60
}

test_ucmatose_with_many_connections_that_migrate() {
  start server rdmx-ucmatose -c 20 -m
  eventually reaches_server rdmx-ucmatose -c 20 -m -s 127.0.0.1
  finish server
  contains client.out '^data transfers complete$'
  contains server.out '^data transfers complete$'
}

test_ucmatose_by_gid_and_service_id() {
  start server rdmx-ucmatose -f gid -P ib -b ::1
  eventually reaches_server rdmx-ucmatose -f gid -P ib -s ::1
  finish server
  contains client.out '^data transfers complete$'
}

# Nothing tells the sender of a new member, so it sends until the receiver has had enough.
is_heard() { rdmx-mckey -m 233.252.0.7 -s --settle 0 >client.out && has_ended server; }

test_mckey_reaches_a_member_in_another_process() {
  start server rdmx-mckey -m 233.252.0.7 -c 2
  eventually is_heard
  finish server
  contains server.out '^data transfers complete$'
}

test_xrc_reaches_every_queue() {
  run program 0 rdmx-xrc -c 5
  contains program.out '^message 4 reached queue [0-9]* through target [0-9]*$'
}

test_malformed_addresses() {
  run program 1 rdmx-rping -c -a '[::1'
  contains program.err '^rdmx-rping: .*\[::1'
  run program 1 rdmx-rping -s -a 127.0.0.1:80
  contains program.err 'without a port'
  run program 1 rdmx-udaddy -f ip -s ::1
  contains program.err 'not in the format of -f ip'
  run program 1 rdmx-ucmatose -f words
  contains program.err "-f takes .*not 'words'"
}

# serve COMMAND...: starts a server, and sets `address` to where it listens.
serve() {
  start server "$@"
  eventually has_printed server
  address=$(sed -n 's/^listening on //p' server.out)
}

into_full_disk() { "$@" >/dev/full; }

test_output_that_cannot_be_written_is_a_failure() {
  local command
  serve rdmx-echo-server 127.0.0.1:0
  for command in "rdmx-echo-client $address hello" 'rdmx-xrc' 'rdmx-rping --help' 'rdmx-echo-server 127.0.0.1:0' \
    'rdmx-echo-epoll 127.0.0.1:0' 'rdmx-key-value serve 127.0.0.1:0' 'rdmx-copy --listen 127.0.0.1:0 copy'; do
    # shellcheck disable=SC2086
    run program 1 into_full_disk $command
    contains program.err 'cannot write to standard output'
  done
}

test_echo_client_escapes_what_comes_back() {
  serve rdmx-echo-server 127.0.0.1:0
  run client 0 rdmx-echo-client "$address" $'\e[2J'
  has_lines client.out '\x1b[2J'
}

has_partial_copy() { [[ -n $(find . -name '.rdmx-copy-*') ]]; }

test_copy_that_is_terminated_leaves_nothing() {
  mkfifo pipe
  serve rdmx-copy --listen 127.0.0.1:0 copy
  start client rdmx-copy pipe "$address"
  exec 3>pipe
  head -c 1000000 /dev/zero >&3
  eventually has_partial_copy
  signal TERM server
  finish server 143
  if has_partial_copy || [[ -e copy ]]; then fail "a file was left behind"; fi
}

# The receiver writes to a pipe that is not read until the source has changed.
copy_while() {
  head -c 8000000 /dev/zero >original
  touch -d yesterday original
  mkfifo pipe
  exec 3<>pipe
  serve rdmx-copy --listen 127.0.0.1:0 pipe
  start client rdmx-copy original "$address"
  eventually grep -q bytes client.err
  "$@"
  start reader cat pipe
  finish client 1
  finish server 1
}

test_copy_of_a_source_that_shrinks_fails() {
  copy_while truncate -s 1000 original
  contains client.err 'original shrank from 8000000 to 1000 bytes'
}

test_copy_of_a_source_that_is_overwritten_fails() {
  copy_while dd if=/dev/urandom of=original count=1 conv=notrunc
  contains client.err 'original was modified'
}

run_checks "$@"
