#!/usr/bin/env bash
# Puts a second rxe device at the far end of the veth pair, so that packets cross it and can be captured.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

for scope in all eth0 eth1; do
  echo 1 >/proc/sys/net/ipv4/conf/$scope/accept_local
  echo 0 >/proc/sys/net/ipv4/conf/$scope/rp_filter
done
ip address add 192.0.2.2/24 dev eth1
rdma link add rxe_far type rxe netdev eth1
exec rdmx-wire-tests --gtest_brief=1
