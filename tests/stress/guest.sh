#!/usr/bin/env bash
# usage: guest.sh [OPTION_OF_RDMX_STRESS...]: the stress tests on rxe, and then over a lossy link to a second device.
set -euo pipefail
[[ -f /job/command ]] || { echo 'run this through ctest or scripts/stress' >&2 && exit 2; }

rdmx-stress --gtest_filter='-GuestNetwork.*' "$@"

# A device's traffic to itself passes no interface, and so no netem.
sysctl -qw net.ipv4.conf.all.accept_local=1 net.ipv4.conf.{all,eth0,eth1}.rp_filter=0
ip address add 192.0.2.2/24 dev eth1
rdma link add rxe1 type rxe netdev eth1
for link in eth0 eth1; do tc qdisc add dev "$link" root netem loss 5% delay 5ms 2ms; done
rdmx-stress --gtest_filter='GuestNetwork.*' "$@"

tc -statistics -json qdisc show |
  jq -er 'map(select(.kind == "netem")) | [map(.drops), map(.packets) | add] | select(.[0] > 0) |
    "netem dropped \(.[0]) packets and passed \(.[1])"' || { echo 'the traffic did not meet netem' >&2 && exit 1; }
