#!/usr/bin/env bash
# The rdmx tool on a kernel device. What it reports is compared with rdma-core's and iproute2's view.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

device=${driver}0
# An ordinary user may not be able to reach the build folder.
programs=$(dirname "$(command -v rdmx)")
mkdir -p /opt/rdmx && cp -a "$programs/../lib/"librdmx.so* "$programs/rdmx" /opt/rdmx
as_nobody() { LD_LIBRARY_PATH=/opt/rdmx setpriv --reuid 65534 --regid 65534 --clear-groups /opt/rdmx/rdmx "$@"; }

# holds FILTER: the filter is true of the last report.
holds() { jq -e "$1" tool.out >/dev/null || fail "not true of the report: $1"; }

# apply_fix CHECK: runs the command that the last report gave for it.
apply_fix() { bash -ec "$(jq -r --arg name "$1" '.checks[] | select(.check == $name) | .fix // empty' tool.out | sed 's/sudo //g')"; }

both_ends_are_ready() { (($(rdma resource show qp | grep -c 'RC state RTS') == 2)); }
spare_is_active() { [[ $(rdma link show spare/1) == *ACTIVE* ]]; }
extra_is_open() { [[ $(rdma resource show ctx dev extra) == *ibv_asyncwatch* ]]; }

test_devices_shows_what_the_kernel_has() {
  run tool 0 rdmx devices --json
  holds ".backend == \"kernel\" and [.devices[].name] == [\"$device\"] and .devices[0].provider == \"$RDMX_VERBS\""
  holds ".devices[0].guid == \"$(<"/sys/class/infiniband/$device/node_guid")\""
  holds ".devices[0].limits.max_queue_pairs == $(ibv_devinfo -v | awk '$1 == "max_qp:" {print $2}')"
  holds ".devices[0].ports[0] | .state == \"active\" and .interface == \"eth0\" and .addresses[0:2] == [\"$ipv4\", \"$ipv6\"]"
  run tool 0 rdmx devices "$device"
  contains tool.out "address +$ipv4"
  run tool 1 rdmx devices other
  contains tool.err "\"other\".*\"$device\""
}

test_connections_shows_the_ends_of_other_processes() {
  start_server rping -s -P -a $ipv4 -p 7471
  run tool 0 rdmx connections --listening
  contains tool.out "^$device +tcp +listening +$ipv4:7471 .* rping/${started[server]} +-$"
  start client rping -c -a $ipv4 -p 7471
  eventually both_ends_are_ready
  signal STOP client
  run tool 0 as_nobody connections --json
  holds '[.connections[].state] | sort == ["connected", "connected", "listening"]'
  holds ".connections[] | select(.owner.pid == ${started[client]}) | .peer == \"$ipv4:7471\" and .owner.name == \"rping\"
    and .queue_pair.state == \"ready_to_send\""
}

test_doctor_passes_as_root_and_as_an_ordinary_user() {
  run tool 0 rdmx doctor --json
  holds '.healthy and all(.checks[]; .status == "ok") and .checks[-1].check == "transfer"'
  ulimit -l 8192
  run tool 0 as_nobody doctor
  contains tool.out '^warning +locked_memory .*8192 KiB'
  contains tool.out "^ok +$device transfer"
}

test_doctor_names_the_locked_memory_limit() {
  ulimit -l 0
  run tool 1 as_nobody doctor --json
  holds '.checks[-1] | .check == "transfer" and .status == "failed" and (.fix | contains("memlock"))'
}

test_doctors_fixes_mend_a_forbidden_and_a_missing_node() {
  chmod 600 /dev/infiniband/uverbs0
  rm /dev/infiniband/rdma_cm
  run tool 1 as_nobody devices
  contains tool.out 'error: .*chmod 666'
  run tool 1 as_nobody doctor --json
  holds '[.checks[] | select(.status == "failed") | .check] == ["connection_manager", "device"]'
  apply_fix connection_manager
  apply_fix device
  run tool 0 as_nobody doctor
}

test_doctor_warns_of_a_port_that_is_down_or_has_no_address() {
  ip link add spare0 type veth peer name spare1
  ip link set spare1 up
  rdmx link add spare spare0 --type "$driver"
  run tool 0 rdmx doctor --json
  holds '.checks[] | select(.device == "spare" and .check == "port") | .status == "warning"'
  apply_fix port
  eventually spare_is_active
  run tool 0 rdmx doctor --json
  holds '.checks[] | select(.device == "spare" and .check == "gids") | .fix | endswith("dev spare0")'
  rdmx link delete spare
}

test_doctor_and_devices_know_another_namespaces_gids() {
  run tool 1 unshare --net rdmx doctor --json
  holds '.checks[-1] | .check == "gids" and .status == "failed" and (.detail | contains("network namespace"))'
  run tool 0 unshare --net rdmx devices --json
  holds '.devices[0].ports[0] | .addresses == [] and all(.gids[]; .other_namespace and .interface == null)'
}

has_failed_management() { [[ $(rdma resource show qp link flap/1) == *'GSI state ERR'* ]]; }
flap_is_active() { [[ $(rdma link show flap/1) == *ACTIVE* ]]; }

# The disconnect of a killed process finds no route, and rxe never recovers from that.
test_doctors_fix_mends_a_failed_management_queue_pair() {
  [[ $driver == rxe ]] || skip "only rxe has one that fails"
  ip link add flap0 type veth peer name flap1
  ip address add 198.51.100.1/24 dev flap0
  ip link set flap0 up && ip link set flap1 up
  rdmx link add flap flap0
  eventually flap_is_active
  start_server rping -s -a 198.51.100.1
  start client rping -c -a 198.51.100.1
  eventually both_ends_are_ready
  signal STOP client && signal STOP server
  ip link set flap0 down
  signal KILL client && signal KILL server
  eventually has_failed_management
  ip link set flap0 up
  eventually flap_is_active
  run tool 1 rdmx doctor --json
  holds '[.checks[] | select(.status == "failed") | .check] == ["management"]'
  apply_fix management
  run tool 0 rdmx doctor --json
  holds '.checks[] | select(.device == "flap" and .check == "transfer") | .status == "ok"'
  rdmx link delete flap
}

test_link_needs_root_and_says_whom_it_waits_for() {
  run tool 1 as_nobody link add extra eth1 --type "$driver"
  contains tool.err CAP_NET_ADMIN
  run tool 0 rdmx link add extra eth1 --type "$driver"
  start holder ibv_asyncwatch -d extra
  eventually extra_is_open
  start delete rdmx link delete extra
  eventually grep -q "waits until .*ibv_asyncwatch/${started[holder]}" delete.err
  signal TERM holder
  finish delete
  [[ ! -e /sys/class/infiniband/extra ]]
}

test_names_with_any_bytes_stay_text() {
  local name=$'a"\\\e[2J\xff\xc3\xa9' report
  rdmx link add "$name" eth1 --type "$driver"
  run tool 0 rdmx devices --json
  holds '.devices[0].name == "a\"\\\u001b[2J\ufffd\u00e9"'
  for report in devices doctor; do
    run tool 0 rdmx $report
    contains tool.out '\\x1b\[2J\\xff'
    if grep -q '[^ -~]' tool.out; then fail "$report printed raw bytes"; fi
  done
  rdmx link delete "$name"
}

test_trace_decodes_a_connection() {
  RDMX_LOG=trace run tool 0 rdmx doctor
  contains tool.err "^rdmx: rdma_cm\[[0-9]+\] RESOLVE_(ADDR|IP) .*dst_addr=$ipv4:"
  contains tool.err 'GET_EVENT -> CONNECT_REQUEST '
  [[ $RDMX_VERBS == libibverbs ]] || contains tool.err "$device.* CREATE_QP .*qp_type=RC .*-> .*qpn="
}

run_checks "$@"
