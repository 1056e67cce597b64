#!/usr/bin/env bash
# rdmx-ucmatose against rdma-core's ucmatose.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"

test_ipv4_with_many_connections_that_migrate() { like_stock ucmatose '-c 4 -m' "-c 4 -m -s $ipv4"; }
test_ipv6_65000_bytes() { like_stock ucmatose "-S 65000 -C 2 -b $ipv6" "-S 65000 -C 2 -s $ipv6"; }
test_options_and_no_data() { like_stock ucmatose '-C 0 -p 9000 -t 32 -a 16' "-C 0 -p 9000 -t 32 -a 16 -s $ipv4"; }

run_checks "$@"
