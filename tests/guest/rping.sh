#!/usr/bin/env bash
# rdmx-rping against rdma-core's rping.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

# As stock rping ends, it closes its channel under its event thread, which then sometimes has time to complain.
harmless_last_words='rdma_get_cm_event: Bad file descriptor'

# ping SERVER CLIENT ADDRESS SIZE [OPTION...]
ping() {
  local options=(-a "$3" -S "$4" -v "${@:5}")
  again_on_siw exchange "$1" -s "${options[@]}" -- "$2" -c -V -C 3 "${options[@]}"
  has_pings client.out 'ping data' "$4" 3
  has_pings server.out 'server ping data' "$4" 3
}

ping_both_ways() {
  ping rping rdmx-rping "$@"
  has_lines client.err 'client DISCONNECT EVENT...'
  ping rdmx-rping rping "$@"
  has_lines server.err 'server DISCONNECT EVENT...'
}

test_ipv4_64_bytes() { ping_both_ways $ipv4 64; }
test_ipv4_65000_bytes() { ping_both_ways $ipv4 65000; }
test_ipv6_64_bytes() { ping_both_ways $ipv6 64; }
test_ipv6_65000_bytes() { ping_both_ways $ipv6 65000; }

test_own_queue_pair() {
  exchange rping -s -- rdmx-rping -c -q -a $ipv4 -V -v -C 3
  has_pings client.out 'ping data' 64 3
  exchange rdmx-rping -s -q -- rping -c -a $ipv4 -V -v -C 3
  has_pings client.out 'ping data' 64 3
}

test_host_name_source_address_and_port() {
  echo "$ipv4 storage" >>/etc/hosts
  ping_both_ways storage 23 -p 9000 -I $ipv4
}

test_persistent_server_serves_others_beside_a_frozen_client_and_after_its_death() {
  start_server rdmx-rping -s -P --timeout 600
  start frozen rdmx-rping -c -a $ipv4 -v
  eventually has_printed frozen
  signal STOP frozen
  run client 0 rping -c -a $ipv4 -V -v -C 2
  has_pings client.out 'ping data' 64 2
  signal KILL frozen
  run client 0 rping -c -a $ipv4 -V -v -C 60
  has_pings client.out 'ping data' 64 60
}

test_debug_names_the_device_and_the_provider() {
  exchange rping -s -- rdmx-rping -c -a $ipv4 -C 1 -d
  contains client.err "${driver}0 .*$RDMX_VERBS"
}

test_closed_port_is_an_error() {
  run client 1 rdmx-rping -c -a $ipv4 -C 1
  contains client.err "$ipv4:7174.*nobody is listening"
}

test_ping_larger_than_the_servers_buffer_ends_both_sides() {
  start_server rdmx-rping -s -S 64
  run client 1 rdmx-rping -c -a $ipv4 -S 65 -C 1
  finish server 1
  contains server.err 'give -S 65'
}

test_client_gives_up_on_a_frozen_server() {
  start_server rping -s
  start client rdmx-rping -c -a $ipv4 -v --timeout 5
  eventually has_printed client
  signal STOP server
  finish client 1
  contains client.err 'nothing came from the peer for 5 s'
}

test_client_notices_a_killed_server() {
  start_server rping -s
  start client rdmx-rping -c -a $ipv4 -v --timeout 600
  eventually has_printed client
  signal KILL server
  finish client 1
  contains client.err '^rdmx-rping: '
}

# Both ends are ours, since the stock program would hold up the deletion.
test_with_the_link_deleted_the_ping_fails_and_the_deletion_returns() {
  start_server rdmx-rping -s --timeout 600
  start client rdmx-rping -c -a $ipv4 -v --timeout 600
  eventually has_printed client
  run deletion 0 rdma link delete "${driver}0"
  rdma link add "${driver}0" type "$driver" netdev eth0
  finish client 1
  # A server that hears the client's disconnect first, and between two pings, has nothing to complain of.
  finish server '0|1'
  contains client.err '^rdmx-rping: '
  cat client.err server.err >both.err
  contains both.err 'removed'
}

run_checks "$@"
