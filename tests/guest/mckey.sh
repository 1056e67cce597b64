#!/usr/bin/env bash
# rdmx-mckey against rdma-core's mckey.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

group=233.252.0.7

has_joined() { [[ $(ip maddress show dev eth0) == *01:00:5e:7c:00:07* ]]; }

# publish RECEIVER SENDER SENDER_OPTION...
publish() {
  start receiver "$1" -m $group -b "$ipv4"
  eventually has_joined
  run sender 0 "$2" -m $group -b "$ipv4" -s "${@:3}"
  finish receiver
  contains receiver.out '^data transfers complete$'
}

test_ours_sends_to_stock() {
  publish mckey rdmx-mckey --settle 0
  contains sender.out "^mckey: joined dgid: ::ffff:$group mlid 0x0 sl 0$"
}

test_a_send_only_member_sends_to_stock() { publish mckey rdmx-mckey --settle 0 -o; }

# The stock sender leaves without waiting for its sends, and so loses the last of them.
test_stock_sends_to_ours() {
  publish rdmx-mckey mckey -C 4000
  contains receiver.out "$(grep joined sender.out)"
}

test_bad_groups_are_errors() {
  run sender 1 rdmx-mckey -s -m "$ipv4" -b "$ipv4"
  contains sender.err 'not a multicast address'
  run sender 1 rdmx-mckey -s -m ff05::db8:0:1 -b "$ipv6"
  contains sender.err 'cannot join IPv6 groups'
}

run_checks "$@"
