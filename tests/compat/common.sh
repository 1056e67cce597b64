# shellcheck shell=bash
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=tests/support/checks.sh
source "$here/../support/checks.sh"

# passes_suite COUNT INTERFACE MODULES COMMAND...: under COMMAND, no case of those modules of rdma-core's own suite
# fails, and at least COUNT pass, which is as many as version 44 has that can.
passes_suite() {
  local modules reason
  needs /usr/share/doc/rdma-core/tests
  read -ra modules <<<"$3"
  cp -r /usr/share/doc/rdma-core/tests "$here/rdma_core_suite.py" .
  # It would import every other module too, which is slow in a guest. And Debian compresses its files.
  find tests -regextype egrep -name 'test_*' ! -regex ".*/test_(${3// /|})\.py(\.gz)?" -delete
  gunzip tests/*.gz
  # The suite takes a child that crashed for one that passed; with this setting the child says so.
  patience=300 run suite 0 "${@:4}" /usr/bin/python3 -X faulthandler rdma_core_suite.py "$2" "${modules[@]/#/tests.test_}"
  (($(sed -n 's/^passed \([0-9]*\) of .*/\1/p' suite.out) >= $1)) || fail "fewer than $1 passed"
  while read -r reason; do skip_part "rdma-core's suite: $reason"; done < <(sed -n 's/^skipped: //p' suite.out)
  if grep 'Fatal Python error' suite.err; then fail 'a process of the suite crashed'; fi
}

has_tcp_listener() {
  ! has_ended server || fail 'the server ended before it listened'
  [[ $(ss -Hltn "sport = $1") ]]
}

# start_cmtime PORT COUNT [PREFIX...]: starts its server. The later cmtime, which has -q, also meets its client over TCP.
# Its server waits for as many connections as its own -c says, so both ends hang if the client makes fewer. And on one
# host the two ends' made-up queue pair numbers must differ. All of that holds on librdmacm too.
start_cmtime() {
  if [[ $(cmtime -h 2>&1) != *base_qpn* ]]; then
    start_server "${@:3}" cmtime -p "$1"
  else
    start_server "${@:3}" cmtime -p "$1" -c "$2" -q 5000
    eventually has_tcp_listener "$1"
  fi
}

# has_result_row FILE BYTES ITERATIONS: perftest's table. Its times are `inf` if load spoils its clock's calibration.
has_result_row() { contains "$1" "^ *$2 +$3 +([0-9]+\.[0-9]+|inf) "; }

# has_streamed: rstream and riostream print this row only if every byte was right.
has_streamed() {
  contains client.out '^custom +[0-9]'
  contains server.out '^custom +[0-9]'
}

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
