#!/usr/bin/env bash
# Stream, and the rsocket calls of `rdmx run`, against the stock programs on the system's librdmacm.
# shellcheck source=tests/guest/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

# The stock programs print this row only if every byte was right.
has_streamed() { contains "$1.out" '^custom +[0-9]'; }

# with_a_stream SIZE COUNT ITERATIONS
with_a_stream() {
  local shape=(-T v -T b -S "$1" -C "$2" -I "$3") checked="checked $((16 + $1 * $2 * $3)) bytes"
  only_after="siw could not use the peer's reply" \
    again_on_siw exchange rstream "${shape[@]}" -- rstream-peer client $ipv4:7471 "$@"
  has_streamed server
  has_lines client.out "$checked"
  again_on_siw exchange rstream-peer server $ipv4:7471 "$@" -- rstream -s $ipv4 "${shape[@]}"
  has_streamed client
  has_lines server.out "$checked"
}

# More messages in a row than either side has credits.
test_stream_with_small_messages() { with_a_stream 61 700 1; }
test_stream_with_more_than_the_buffers_hold() { with_a_stream 300007 3 2; }

# under_rdmx_run PROGRAM OPTION...: only our end waits in rpoll(). The stock one reports a hang-up while the last bytes
# are still unread, and its programs then fail.
under_rdmx_run() {
  again_on_siw exchange rdmx run "$@" -T a -- "$@" -s $ipv4
  has_streamed server
  has_streamed client
  again_on_siw exchange "$@" -- rdmx run "$@" -T a -s $ipv4
  has_streamed server
  has_streamed client
}

test_rstream_under_rdmx_run() { under_rdmx_run rstream -T v -T b -S 70001 -C 3 -I 3; }
test_riostream_under_rdmx_run() { under_rdmx_run riostream -T v -T b -S 5000 -C 3 -I 3; }

run_checks "$@"
