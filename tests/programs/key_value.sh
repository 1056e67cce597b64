#!/usr/bin/env bash
# The key-value example between processes, on the embedded device.
# shellcheck source=tests/support/checks.sh
source "$(dirname "$(readlink -f "$0")")/../support/checks.sh"
export RDMX_BACKEND=embedded RDMX_VERBS=native RDMX_FABRIC=key-value-$$

test_values_come_back_and_mistakes_harm_none() {
  local address value
  start server rdmx-key-value serve 127.0.0.1:0
  eventually has_printed server
  address=$(sed -n 's/^listening on //p' server.out)
  head -c 1000003 /dev/urandom >large
  : >empty
  echo replaced >small
  rdmx-key-value put "$address" other <large
  for value in large empty small; do
    rdmx-key-value put "$address" 'a key' <$value
    run client 0 rdmx-key-value get "$address" 'a key'
    cmp $value client.out
  done

  run client 1 rdmx-key-value get "$address" absent
  has_lines client.err 'rdmx-key-value: no such key'
  if rdmx-key-value put "$address" other </dev/zero 2>client.err; then fail 'an endless value was stored'; fi
  contains client.err 'at most 16 MiB'
  run client 0 rdmx-echo-client "$address" '' pshort
  contains client.out '^-unknown request'
  contains client.out '^-.*16'
  run client 0 rdmx-key-value get "$address" other
  cmp large client.out
}

run_checks "$@"
