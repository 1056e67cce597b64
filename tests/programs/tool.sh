#!/usr/bin/env bash
# The rdmx tool on a machine that needs no kernel device. Nothing here changes the machine.
# shellcheck source=tests/support/checks.sh
source "$(dirname "$0")/../support/checks.sh"

test_help_lists_the_subcommands() {
  local name
  run tool 0 rdmx --help
  for name in devices connections doctor link run; do contains tool.out "^ +$name "; done
  run tool 0 rdmx --version
  contains tool.out '^rdmx [0-9]+\.[0-9]+\.[0-9]+$'
}

test_mistakes_on_the_command_line() {
  run tool 2 rdmx
  contains tool.err Usage
  run tool 2 rdmx $'dev\eices'
  contains tool.err 'dev\\x1bices'
  run tool 2 rdmx link
  run tool 2 rdmx link add rxe0
  contains tool.err 'interface is required'
  run tool 2 rdmx link add rxe0 no-such-if --type mlx5
  contains tool.err 'mlx5.*rxe,siw'
  run tool 1 rdmx link add 'rxe%d' no-such-if
  contains tool.err '1 to 63 bytes'
}

test_a_mistyped_setting_is_named() {
  export RDMX_VERBS=fast
  run tool 1 rdmx devices
  contains tool.err 'RDMX_VERBS.*"fast"'
  run tool 1 rdmx doctor --json
  jq -e '.healthy == false and (.checks[0].detail | contains("RDMX_VERBS"))' tool.out
}

test_connections_is_a_list_with_or_without_devices() {
  run tool 0 rdmx connections --json
  jq -e '.connections | type == "array"' tool.out
}

shows_a_listener() { rdmx connections -l >tool.out && grep -Eq "^rdmx0 +tcp +listening +127.0.0.1:7174 .*/$1 " tool.out; }

test_connections_shows_the_embedded_device_and_who_is_stopped() {
  export RDMX_BACKEND=embedded RDMX_FABRIC=tool-test-$$
  start server rdmx-rping -s -a 127.0.0.1 -p 7174
  eventually shows_a_listener "${started[server]}"
  signal STOP server
  eventually grep -q '^State:.T' "/proc/${started[server]}/status"
  run tool 0 rdmx connections rdmx0
  contains tool.err "rdmx-rping/${started[server]} is stopped"
}

test_the_embedded_device_is_shown_and_checked() {
  export RDMX_BACKEND=embedded RDMX_FABRIC=tool-test-$$
  run tool 0 rdmx devices --json
  jq -e '.backend == "embedded" and (.devices[0].ports[0].addresses | length > 0)' tool.out
  RDMX_LOG=trace run tool 0 rdmx doctor --json
  jq -e '.healthy and .checks[0].status == "warning" and (.checks[-1] | .check == "transfer" and .status == "ok")' tool.out
  contains tool.err 'GET_EVENT -> CONNECT_REQUEST '
}

test_the_embedded_device_is_healthy_on_each_transport() {
  export RDMX_BACKEND=embedded RDMX_FABRIC=tool-test-$$ RDMX_TRANSPORT
  for RDMX_TRANSPORT in infiniband iwarp; do
    run tool 0 rdmx devices --json
    jq -e '.devices[0] | .transport == env.RDMX_TRANSPORT and .capabilities.reliable_connected' tool.out
    run tool 0 rdmx doctor --json
    jq -e '[.checks[] | select(.check == "transfer") | .status] | unique == ["ok"]' tool.out
  done
}

test_output_that_cannot_be_written_is_a_failure() {
  run tool 1 bash -c 'rdmx connections >/dev/full'
  contains tool.err 'cannot write'
}

run_checks "$@"
