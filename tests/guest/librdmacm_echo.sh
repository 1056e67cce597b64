#!/usr/bin/env bash
# A Connection against a program that knows only librdmacm.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$0")/common.sh"
longest=$(printf '%04096d' 7)

test_connection_as_the_client() {
  exchange librdmacm-echo $ipv4 7471 -- rdmx-echo-client $ipv4:7471 hello "$longest" bye
  has_lines client.out hello "$longest" bye
}

serve_a_stock_client() {
  start_server rdmx-echo-server $ipv4:7472
  run client 0 librdmacm-echo $ipv4 7472 hello "$longest"
}

test_connection_as_the_server() {
  again_on_siw serve_a_stock_client
  has_lines client.out hello "$longest"
}

test_host_name_whose_first_address_has_no_listener() {
  printf '%s both\n' $ipv6 $ipv4 >>/etc/hosts
  for address in "[$ipv6]:7473" $ipv4:7474; do
    exchange librdmacm-echo "$(tr -d '][' <<<"${address%:*}")" "${address##*:}" -- \
      rdmx-echo-client "both:${address##*:}" bye
    has_lines client.out bye
  done
}

run_checks "$@"
