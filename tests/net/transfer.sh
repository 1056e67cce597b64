#!/usr/bin/env bash
# The transfer engine between processes, on whichever back end the environment chooses.
# shellcheck source=tests/support/checks.sh
source "$(dirname "$(readlink -f "$0")")/../support/checks.sh"
export RDMX_FABRIC=transfer-$$
host=${RDMX_TEST_ADDRESS:-127.0.0.1}

# serve COMMAND...: starts a server, and sets `address` to where it listens.
serve() {
  start server "$@"
  eventually has_printed server
  address=$(sed -n 's/^listening on //p' server.out)
}

# put FILE ARGUMENT...
put() { rdmx-transfer put "$address" "${@:2}" <"$1"; }

# block FILE NUMBER
block() { dd if="$1" bs=4096 skip="$2" count=1 status=none; }

test_blocks_go_where_they_are_named() {
  serve rdmx-transfer serve "$host:0" --pool 1
  # More blocks than the send queue has slots.
  head -c $((152 * 4096)) /dev/urandom >original
  run client 0 put original 255,3,100-249
  has_lines client.out "put $((152 * 4096)) bytes"
  run client 0 rdmx-transfer get "$address" 100-249,4,3,255
  cmp client.out <(tail -c +8193 original && head -c 4096 /dev/zero && block original 1 && block original 0)
  eventually grep -q ' got 100-249,4,3,255$' server.out
  contains server.out "^$host:[0-9]+ put 255,3,100-249$"
}

test_mistakes_leave_the_pool_as_it_was() {
  serve rdmx-transfer serve "$host:0" --pool 1
  local list
  for list in 1,,2 '1,' 3-2 1-x 99999999999999999999; do
    run client 1 rdmx-transfer get "$address" "$list"
    contains client.err 'a list such as'
  done
  run client 1 rdmx-transfer get "$address" 0-256
  contains client.err 'no block 256 in a pool of 256'
  run client 1 rdmx-transfer get "$address" 0-255,0
  contains client.err 'more blocks than the pool has'
  echo abc >short
  run client 1 put short 0
  contains client.err 'exactly .* 4096 bytes'
  run client 1 put short 0 --block-size 3
  contains client.err 'exactly .* 3 bytes'
  run client 1 bash -c "rdmx-transfer get $address 0 --block-size 8 >/dev/full"
  contains client.err 'standard output'
  run client 0 rdmx-transfer get "$address" 0 --block-size 1048576
  cmp client.out <(head -c 1048576 /dev/zero)
  run client 1 rdmx-transfer get "$address"
  contains client.err 'give either'
}

test_another_kind_of_server_is_named() {
  serve rdmx-echo-server "$host:0"
  run client 1 rdmx-transfer get "$address" 0
  contains client.err 'no transfer server'
}

run_checks "$@"
