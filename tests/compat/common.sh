# shellcheck shell=bash
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"

# passes_suite COUNT INTERFACE MODULES COMMAND...: under COMMAND, exactly COUNT cases of those modules of rdma-core's own
# suite pass, and none fails.
passes_suite() {
  local modules
  needs /usr/share/doc/rdma-core/tests
  read -ra modules <<<"$3"
  cp -r /usr/share/doc/rdma-core/tests "$here/rdma_core_suite.py" .
  # It would import every other module too, which is slow in a guest. And Debian compresses its files.
  find tests -regextype egrep -name 'test_*' ! -regex ".*/test_(${3// /|})\.py(\.gz)?" -delete
  gunzip tests/*.gz
  # The suite takes a child that crashed for one that passed; with this setting the child says so.
  patience=300 run suite 0 "${@:4}" /usr/bin/python3 -X faulthandler rdma_core_suite.py "$2" "${modules[@]/#/tests.test_}"
  contains suite.out "^passed $1 of "
  if grep 'Fatal Python error' suite.err; then fail 'a process of the suite crashed'; fi
}

has_tcp_listener() {
  ! has_ended server || fail 'the server ended before it listened'
  [[ $(ss -Hltn "sport = $1") ]]
}

# await_cmtime PORT: waits for its server. The later cmtime, which has -n, also meets its client over TCP, and its server
# waits for as many connections as its own -c says. Both ends hang, on librdmacm too, if the client makes fewer.
await_cmtime() { [[ $(cmtime -h) != *num_threads* ]] || eventually has_tcp_listener "$1"; }

# has_result_row FILE BYTES ITERATIONS: perftest's table. Its times are `inf` if load spoils its clock's calibration.
has_result_row() { contains "$1" "^ *$2 +$3 +([0-9]+\.[0-9]+|inf) "; }

came_too_early() { grep -q 'REJECTED; error: 8\.' client.err; }
is_decided() { has_ended client || came_too_early; }

# perftest_exchange SERVER_COMMAND... -- CLIENT_COMMAND...: both must succeed. The caller defines start_server.
# With -R, perftest 4.5 makes a second connection without waiting for its server to listen again, and crashes in its
# retry, on the system's librdmacm too. So that one outcome, and no other, is tried again.
perftest_exchange() {
  local server=() attempt name
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  for attempt in {1..10}; do
    start_server "${server[@]}"
    : >client.err
    start client "${@:2}"
    eventually is_decided
    if ! came_too_early; then
      finish client
      finish server
      return
    fi
    echo "attempt $attempt came too early"
    for name in client server; do
      signal KILL $name 2>/dev/null || true
      finish $name '[0-9]+'
    done
  done
  fail 'the second connection was always refused'
}
