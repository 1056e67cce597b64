#!/usr/bin/env bash
# Middleware from the system's packages on the embedded device. Each has its other transports switched off, so it passes
# only if its data went through rdmx0. BUILD is the build folder.
# shellcheck source=tests/compat/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

# They listen on every address, and libfabric and Open MPI 5 ignore loopback. So they get a network of their own.
if [[ -z ${RDMX_TEST_ISOLATED:-} ]]; then
  isolate=(unshare --net)
  ((EUID == 0)) || isolate+=(--map-root-user)
  "${isolate[@]}" ip link add near type veth peer name far || { echo 'skipped all: no network namespace can be made' && exit 77; }
  RDMX_TEST_ISOLATED=1 exec "${isolate[@]}" "$0" "$@"
fi
ip -batch - <<END || exit
link set lo up
link add near type veth peer name far
link set near addrgenmode none
link set far addrgenmode none
address add 192.0.2.1/32 dev near
link set near up
link set far up
END

export RDMX_BACKEND=embedded PATH=$BUILD/bin:$PATH
export UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rdmx0:1

# meet_over_tcp PORT COMMAND...: the client is the same command with the server's address.
meet_over_tcp() {
  start server rdmx run "${@:2}"
  eventually has_tcp_listener "$1"
  run client 0 rdmx run "${@:2}" 127.0.0.1
  finish server
}

has_rdma_listener() {
  ! has_ended server || fail 'the server ended before it listened'
  [[ $(rdmx connections --listening rdmx0) == *":$1 "* ]]
}

test_ucx() {
  needs ucx_perftest
  local work alone=()
  # One that was built with MPI expects to be started by it.
  [[ $(ucx_perftest -h 2>&1) != *'MPI mode'* ]] || alone=(-P 0)
  for work in tag_bw:1000000 ucp_get:65536 ucp_fadd:8; do
    meet_over_tcp 13337 ucx_perftest "${alone[@]}" -n 50 -w 5 -t "${work%:*}" -s "${work#*:}"
    contains client.out '^Final: +50 '
  done
}

test_open_mpi_over_ucx() {
  needs mpirun.openmpi NPopenmpi
  run mpi 0 rdmx run mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n 2 \
    --mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any NPopenmpi -i -n 3 -p 0 -u 1048576
  (($(cat mpi.out mpi.err | grep -c 'Integrity check passed') > 30))
}

test_libfabric() {
  needs fi_pingpong
  meet_over_tcp 47592 fi_pingpong -c -I 5 -d rdmx0 -p verbs -e msg
  contains client.out '^1m +5 +=5 '
  # The rows decide here. After the last, the slower end can take the other's disconnect first and destroy its queue pair
  # with a completion unread, and then it reports a flush or waits for ever.
  local rxm=(stdbuf -oL rdmx run fi_pingpong -c -I 5 -d rdmx0 -p 'verbs;ofi_rxm' -e rdm -m tagged)
  rm client.out server.out
  start server "${rxm[@]}"
  eventually has_tcp_listener 47592
  start client "${rxm[@]}" 127.0.0.1
  eventually grep -qE '^1m +5 +=5 ' client.out
  eventually grep -qE '^1m +5 +=5 ' server.out
}

# It allows no retry when the receiver is not ready, so the server's queue has room for every message.
test_fio() {
  needs fio
  local verb job=(rdmx run fio --thread --ioengine=rdma --port=7471 --bs=256k --size=8m --output-format=json)
  for verb in write read send; do
    start server "${job[@]}" --name=server --rw=read --iodepth=64
    eventually has_rdma_listener 7471
    run client 0 "${job[@]}" --name=client --rw=write --hostname=127.0.0.1 --verb=$verb --output=report
    finish server
    sed -n '/^{/,$p' report | jq -e '.jobs[0] | .error == 0 and .write.io_kbytes == 8192'
  done
}

run_checks "$@"
