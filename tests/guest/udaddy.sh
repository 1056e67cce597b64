#!/usr/bin/env bash
# rdmx-udaddy against rdma-core's udaddy. The port's MTU is 1024.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

test_ipv4_64_bytes() { like_stock udaddy '-S 64' "-S 64 -s $ipv4"; }
test_ipv4_whole_mtu_on_three_queue_pairs() { like_stock udaddy '-S 1024 -c 3 -t 32' "-S 1024 -c 3 -t 32 -s $ipv4"; }
test_ipv6_64_bytes() { like_stock udaddy "-S 64 -b $ipv6" "-S 64 -s $ipv6"; }
test_ipv6_whole_mtu() { like_stock udaddy '-S 1024 -f ipv6 -b ::' "-S 1024 -f ipv6 -s $ipv6 -b $ipv6"; }

test_more_than_the_mtu_is_refused() {
  run client 1 rdmx-udaddy -s $ipv4 -S 1025
  contains client.err 'message_size 1025 is larger than active mtu 1024'
  run client 1 rdmx-udaddy -s $ipv4 -S 65000
  contains client.err 'message_size 65000 is larger than .* mtu'
}

test_no_server_is_an_error() {
  run client 1 rdmx-udaddy -s $ipv4
  contains client.err "$ipv4:7174.*nobody is listening"
}

test_missing_datagrams_are_an_error_and_no_hang() {
  start_server rdmx-udaddy -C 11 --timeout 2
  run client 1 rdmx-udaddy -s $ipv4 -C 10 --timeout 2
  finish server 1
  contains client.err 'nothing came from the peer'
  contains server.err 'nothing came from the peer'
}

run_checks "$@"
