#!/usr/bin/env bash
# Stock programs under `rdmx run` on a kernel device, each against a peer on the system's librdmacm.
# shellcheck source=tests/compat/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
# shellcheck source=tests/guest/common.sh
source "$here/../guest/common.sh"

# in_both_roles CHECK SERVER_COMMAND... -- CLIENT_COMMAND...: CHECK looks at the output each time.
in_both_roles() {
  local check=$1 server=()
  shift
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  exchange rdmx run "${server[@]}" "$@"
  $check
  exchange "${server[@]}" -- rdmx run "${@:2}"
  $check
}

has_pinged() { has_pings client.out 'ping data' 64 5; }
has_transferred() { contains client.out '^data transfers complete$' && contains server.out '^return status 0$'; }
has_ended_well() { contains client.out ': end 0$' && contains server.out ': end 0$'; }

test_only_librdmacm_is_replaced() {
  run needed 0 rdmx run ldd "$(command -v rping)"
  contains needed.out '/rdmx/cm/'
  if grep 'librdmacm.* => \(/usr\)\?/lib/' needed.out; then fail "the system's librdmacm is loaded"; fi
  contains needed.out 'libibverbs\.so\.1 => (/usr)?/lib/'
}

test_rping() { in_both_roles has_pinged rping -s -- rping -c -a $ipv4 -C 5 -V -v; }
test_ucmatose() { in_both_roles has_transferred ucmatose -c 2 -m -- ucmatose -s $ipv4 -c 2 -m; }
test_udaddy() { in_both_roles has_transferred udaddy -- udaddy -s $ipv4; }
test_rdma_server_and_rdma_client() { in_both_roles has_ended_well rdma_server -- rdma_client -s $ipv4; }

test_ib_send_lat() {
  local command=(ib_send_lat -R -F -n 20)
  perftest_exchange rdmx run "${command[@]}" -- "${command[@]}" $ipv4
  has_result_row client.out 2 20
  perftest_exchange "${command[@]}" -- rdmx run "${command[@]}" $ipv4
  has_result_row client.out 2 20
}

# The earlier cmtime's server never ends.
cmtime_between() {
  start_cmtime "$3" 10 "$1" run
  run client 0 "$2" run cmtime -s $ipv4 -p "$3" -c 10
  contains client.out '^disconnect[ :]+[0-9]'
  if grep -i 'error\|fail' client.out client.err server.out; then fail 'a connection failed'; fi
  signal KILL server || true
  finish server '0|137'
}
stock() { exec "${@:2}"; }

test_cmtime() {
  cmtime_between rdmx stock 7471
  cmtime_between stock rdmx 7472
}

test_rdma_cores_own_suite() { passes_suite 10 eth0 rdmacm rdmx run; }

test_the_interface() {
  run ours 0 rdmx run rdmx-compat-tests --gtest_brief=1 --gtest_filter='Manager*:Rsockets.*'
  contains ours.out 'PASSED  . [1-9]'
}

# So what those tests expect is what librdmacm does.
test_the_systems_library_passes_the_same_tests() {
  run stock 0 rdmx-compat-tests --gtest_brief=1 --gtest_filter='Manager.*'
  contains stock.out 'PASSED  . [1-9]'
}

run_checks "$@"
