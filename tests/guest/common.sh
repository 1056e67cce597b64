# shellcheck shell=bash
# shellcheck source=tests/support/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/checks.sh"

# These checks delete devices and edit /etc/hosts.
[[ -f /job/command ]] || fail "run this through ctest or scripts/guest"

# shellcheck disable=SC2034
ipv4=192.0.2.1 ipv6=2001:db8::1 driver=$(ls /sys/class/infiniband) && driver=${driver%0}

is_listening() {
  ! has_ended server || fail "the server ended before it listened"
  [[ $(rdma resource show cm_id) == *LISTEN* ]]
}

# start_server COMMAND...
start_server() {
  start server "$@"
  eventually is_listening
}

# exchange SERVER_COMMAND... -- CLIENT_COMMAND...: both must succeed.
exchange() {
  local server=()
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  start_server "${server[@]}"
  run client 0 "${@:2}"
  finish server
}

# again_on_siw COMMAND...: siw can lose a message that follows the handshake at once, which a stock peer does nothing to
# avoid; see docs/devices.md. So there the command has three tries, and each repeat is reported. It must end by fail.
# If $only_after is set, the client's error must match it.
again_on_siw() {
  if [[ $driver == siw ]]; then
    for _ in 1 2; do
      if (trap end_started EXIT && patience=20 "$@"); then return; fi
      [[ -z ${only_after:-} ]] || contains client.err "$only_after"
      skip_part 'a connection with a stock peer failed on siw, and was made again'
    done
  fi
  "$@"
}

# like_stock PROGRAM SERVER_OPTIONS CLIENT_OPTIONS: ours works with the stock one in each role, and prints the same.
like_stock() {
  local server client
  read -ra server <<<"$2"
  read -ra client <<<"$3"
  exchange "rdmx-$1" "${server[@]}" -- "$1" "${client[@]}"
  mv server.out our-server.out
  mv client.out stock-client.out
  exchange "$1" "${server[@]}" -- "rdmx-$1" "${client[@]}"
  contains client.out '^return status 0$'
  diff server.out our-server.out
  diff stock-client.out client.out
}
