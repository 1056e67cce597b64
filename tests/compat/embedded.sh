#!/usr/bin/env bash
# Stock programs on the embedded device, as an ordinary user, from an installation that has been moved.
# BUILD is the build folder.
# shellcheck source=tests/compat/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

export RDMX_BACKEND=embedded RDMX_FABRIC=compat-$$
tcp_port=$((20000 + $$ % 10000))

umask 022
installed=$(mktemp -d)
trap 'rm -rf "$installed"' EXIT
chmod 755 "$installed"
cmake --install "$BUILD" --prefix "$installed/first" >/dev/null || exit
mv "$installed/first" "$installed/moved here"
on_rdmx=("$installed/moved here/bin/rdmx" run --)
((EUID != 0)) || on_rdmx=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "${on_rdmx[@]}")

has_logged() {
  grep -q -- "$2" "$1.err" && return
  ! has_ended "$1" || fail "$1 ended before it logged $2"
  return 1
}

# start_server COMMAND...: it listens with the connection manager.
start_server() {
  needs "$1"
  : >server.err
  start server env RDMX_LOG=trace "${on_rdmx[@]}" "$@"
  eventually has_logged server ' LISTEN '
}

# exchange SERVER_COMMAND... -- CLIENT_COMMAND...: both must succeed.
exchange() {
  local server=()
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  start_server "${server[@]}"
  run client 0 "${on_rdmx[@]}" "${@:2}"
  finish server
}

# exchange_by_tcp COMMAND...: for programs that trade their queue pairs' numbers over a socket.
exchange_by_tcp() {
  needs "$1"
  start server "${on_rdmx[@]}" "$@" -p $tcp_port
  eventually has_tcp_listener $tcp_port
  run client 0 "${on_rdmx[@]}" "$@" -p $tcp_port 127.0.0.1
  finish server
}

test_rping() {
  local own_queue_pair
  for own_queue_pair in '' -q; do
    exchange rping -s -a 127.0.0.1 -v -S 100 $own_queue_pair -- rping -c -a 127.0.0.1 -C 20 -V -v -S 100 $own_queue_pair
    has_pings client.out 'ping data' 100 20
    has_pings server.out 'server ping data' 100 20
  done
}

test_rping_on_every_transport_with_every_habit() {
  export RDMX_TRANSPORT RDMX_FAULTS='habit all'
  for RDMX_TRANSPORT in roce infiniband iwarp; do
    exchange rping -s -a 127.0.0.1 -v -S 100 -- rping -c -a 127.0.0.1 -C 20 -V -v -S 100
    has_pings client.out 'ping data' 100 20
  done
}

test_a_peer_on_another_transport_is_named() {
  RDMX_TRANSPORT=iwarp start_server rping -s -a 127.0.0.1
  # Stock rping never ends once rdma_connect() has failed.
  run client '[1-9][0-9]*' "${on_rdmx[@]}" rdma_client -s 127.0.0.1 -p 7174
  contains client.err 'RDMX_TRANSPORT=iwarp, which one with roce cannot reach'
}

test_rping_with_a_peer_on_the_cpp_interface() {
  needs rping
  start_server "$installed/moved here/bin/rdmx-rping" -s -a ::1
  run client 0 "${on_rdmx[@]}" rping -c -a ::1 -C 5 -V -v
  finish server
  has_pings client.out 'ping data' 64 5
}

test_ucmatose() {
  exchange ucmatose -c 8 -m -- ucmatose -s 127.0.0.1 -c 8 -m -t 8 -a 14
  contains client.out '^data transfers complete$'
  contains server.out '^return status 0$'
}

test_udaddy() {
  exchange udaddy -c 3 -- udaddy -s 127.0.0.1 -c 3
  contains client.out '^data transfers complete$'
  contains server.out '^return status 0$'
}

test_cmtime() {
  start_cmtime $tcp_port 50
  run client 0 "${on_rdmx[@]}" cmtime -s 127.0.0.1 -p $tcp_port -c 50
  contains client.out '^disconnect[ :]+[0-9]'
  if grep -i 'error\|fail' client.out client.err server.out; then fail 'a connection failed'; fi
}

test_rdma_server_and_rdma_client() {
  exchange rdma_server -- rdma_client -s 127.0.0.1
  contains client.out '^rdma_client: end 0$'
  contains server.out '^rdma_server: end 0$'
}

test_rdma_xserver_and_rdma_xclient_with_xrc() {
  exchange rdma_xserver -c x -- rdma_xclient -s 127.0.0.1 -c x
  contains client.out '^rdma_xclient: end 0$'
  contains server.out '^rdma_xserver: end 0$'
}

test_mckey() {
  needs mckey
  start receiver env RDMX_LOG=trace "${on_rdmx[@]}" mckey -m 239.1.2.3 -b 127.0.0.1
  eventually has_logged receiver ATTACH_MCAST
  run sender 0 "${on_rdmx[@]}" mckey -m 239.1.2.3 -b 127.0.0.1 -s
  finish receiver
  contains sender.out '^data transfers complete$'
  contains receiver.out '^data transfers complete$'
}

test_rstream_and_riostream() {
  local style shape=(-b 127.0.0.1 -S 70001 -C 5 -I 5 -T v)
  export RDMX_TRANSPORT
  for RDMX_TRANSPORT in roce infiniband iwarp; do
    for style in '-T n' '-T b' '-T a' '-T a -T b'; do
      read -ra style <<<"$style"
      exchange rstream "${shape[@]}" "${style[@]}" -- rstream -s 127.0.0.1 "${shape[@]:2}" "${style[@]}"
      has_streamed
    done
    exchange riostream "${shape[@]}" -- riostream -s 127.0.0.1 "${shape[@]:2}"
    has_streamed
  done
}

test_rcopy() {
  chmod 777 .
  head -c 3000001 /dev/urandom >original
  start_server rcopy
  run client 0 "${on_rdmx[@]}" rcopy original 127.0.0.1:copy
  cmp original copy
}

# With -T s, rstream makes the ordinary socket calls.
test_a_tcp_program_under_librspreload() {
  local preload shape=(-T s -T v -T a -S 70001 -C 5 -I 5 -p "$tcp_port")
  preload=$(pkg-config --variable=libdir librdmacm)/rsocket/librspreload.so
  needs rstream "$preload"
  start_server env LD_PRELOAD="$preload" rstream -b 127.0.0.1 "${shape[@]}"
  run client 0 "${on_rdmx[@]}" env LD_PRELOAD="$preload" RDMX_LOG=trace rstream -s 127.0.0.1 "${shape[@]}"
  finish server
  has_streamed
  contains client.err ' CONNECT '
}

test_librspreload_falls_back_to_tcp() {
  local preload shape=(-T s -T v -T b -S 100 -C 5 -I 5 -p "$tcp_port")
  preload=$(pkg-config --variable=libdir librdmacm)/rsocket/librspreload.so
  needs rstream "$preload"
  start server rstream -b 127.0.0.1 "${shape[@]}"
  eventually has_tcp_listener $tcp_port
  run client 0 "${on_rdmx[@]}" env LD_PRELOAD="$preload" rstream -s 127.0.0.1 "${shape[@]}"
  finish server
  has_streamed
}

test_datagram_rsockets_are_refused_with_a_reason() {
  needs udpong
  run client '[1-9][0-9]*' env RDMX_LOG=info "${on_rdmx[@]}" udpong -s 127.0.0.1
  contains client.err 'rsocket: .*no datagram rsockets'
}

test_ibv_devinfo() {
  needs ibv_devinfo
  run info 0 "${on_rdmx[@]}" ibv_devinfo -v
  contains info.out '^hca_id:\s+rdmx0$'
  contains info.out 'state:\s+PORT_ACTIVE'
  contains info.out 'max_qp:\s+32768$'
  contains info.out 'GID\[  0\]:\s+::ffff:127\.0\.0\.1, RoCE v2$'
}

test_pingpong() {
  local program
  for program in rc 'rc -e' 'rc -N' uc ud srq xsrq; do
    read -ra program <<<"$program"
    exchange_by_tcp "ibv_${program[0]}_pingpong" "${program[@]:1}" -g 0 -n 100
    [[ ${program[0]} == xsrq ]] || contains client.out '^100 iters in '
  done
}

test_pingpong_by_lid_on_infiniband() {
  local program
  export RDMX_TRANSPORT=infiniband
  for program in rc 'rc -i 2' uc ud srq xsrq; do
    read -ra program <<<"$program"
    exchange_by_tcp "ibv_${program[0]}_pingpong" "${program[@]:1}" -n 100
    [[ ${program[0]} == xsrq ]] || contains client.out '^100 iters in '
  done
}

test_qperf_by_lid_on_infiniband() {
  needs qperf
  export RDMX_TRANSPORT=infiniband
  start server "${on_rdmx[@]}" qperf -lp $tcp_port
  eventually has_tcp_listener $tcp_port
  run client 0 "${on_rdmx[@]}" qperf -lp $tcp_port -t 1 127.0.0.1 uc_lat uc_rdma_write_bw ud_lat ud_bw quit
  finish server
  (($(grep -Ec '(latency|recv_bw) += +[0-9.]*[1-9]' client.out) == 4)) || fail 'a test moved nothing'
}

test_a_program_that_names_no_gid_is_told_to() {
  needs ibv_rc_pingpong
  start server "${on_rdmx[@]}" ibv_rc_pingpong -p $tcp_port
  eventually has_tcp_listener $tcp_port
  run client 1 "${on_rdmx[@]}" ibv_rc_pingpong -p $tcp_port 127.0.0.1
  finish server 1
  contains server.err 'tell the program to use GID index 0'
}

test_perftest() {
  local program
  for program in ib_write_bw ib_read_bw ib_send_lat; do
    exchange_by_tcp $program -F -s 65536 -n 200
    has_result_row client.out 65536 200
    perftest_exchange $program -F -s 65536 -n 200 -R -- "${on_rdmx[@]}" $program -F -s 65536 -n 200 -R 127.0.0.1
    has_result_row client.out 65536 200
  done
}

test_rdma_cores_suite_for_the_connection_manager() {
  chmod 755 .
  passes_suite 10 lo rdmacm "${on_rdmx[@]}"
}

# The others skip themselves for want of device memory, a graphics card, huge pages, raw packets, tag matching or importing.
test_rdma_cores_suite_for_verbs() {
  chmod 755 .
  passes_suite 115 lo "addr atomic cq cq_events cqex device flow fork mr odp parent_domain pd qp qpex relaxed_ordering \
rss_traffic shared_pd tag_matching" "${on_rdmx[@]}"
}

# Its files are written apart from the device's code, so they are compared with what the device says.
test_the_device_is_in_the_file_system() {
  needs ibstat ibv_devinfo
  local transport port field
  for transport in roce iwarp infiniband; do
    export RDMX_TRANSPORT=$transport
    run listing 0 "${on_rdmx[@]}" sh -c 'test -c /dev/infiniband/rdmx0 -a -w /dev/infiniband/rdmx0 && echo /sys/class/infiniband/*'
    has_lines listing.out /sys/class/infiniband/rdmx0
    run devinfo 0 "${on_rdmx[@]}" ibv_devinfo -v
    run files 0 "${on_rdmx[@]}" sh -c 'cat /sys/class/infiniband/rdmx0/node_guid /sys/class/infiniband/rdmx0/ports/*/cap_mask'
    while read -r field; do contains devinfo.out "(node_guid|port_cap_flags):\s+$field$"; done <files.out
    [[ $transport != iwarp ]] || continue # ibstat needs P_Keys.
    port=$(grep -c 'port_lid:' devinfo.out)
    run ibstat 0 "${on_rdmx[@]}" ibstat rdmx0 "$port"
    contains ibstat.out 'State: Active'
    contains ibstat.out "Base lid: $(awk '/port_lid:/ { lid = $2 } END { print lid }' devinfo.out)$"
    contains ibstat.out "Link layer: $(awk '/link_layer:/ { print $2; exit }' devinfo.out)$"
  done
}

run_checks "$@"
