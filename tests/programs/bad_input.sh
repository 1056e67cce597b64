#!/usr/bin/env bash
# Mistakes on the programs' command lines.
# shellcheck source=tests/support/checks.sh
source "$(dirname "$0")/../support/checks.sh"

# refuses STATUS REGEX COMMAND...
refuses() {
  run program "$1" "${@:3}"
  contains program.err "^$3: .*$2"
}

test_help_lists_the_stock_flags() {
  local entry flag
  for entry in 'rping s c a p I C S v V P q d' 'udaddy s b f P p c C S t' 'ucmatose s b f P p c C S t a m'; do
    run program 0 "rdmx-${entry%% *}" --help
    for flag in ${entry#* }; do contains program.out "^ +-$flag "; done
  done
}

test_unknown_and_incomplete_options() {
  refuses 2 '-Z' rdmx-rping -s -Z
  refuses 2 'stray' rdmx-udaddy stray
  refuses 2 '-s' rdmx-ucmatose -s
}

test_numbers_out_of_range() {
  refuses 2 "-S takes a number from 23 to 65535, not '22'" rdmx-rping -s -S 22
  refuses 2 "not '65536'" rdmx-rping -s -S 65536
  refuses 2 "-p takes a number from 1 to 65535, not '70000'" rdmx-rping -s -p 70000
  refuses 2 "not '-1'" rdmx-rping -s -C -1
  refuses 2 "not '4294967297'" rdmx-udaddy -C 4294967297
  refuses 2 "not '0'" rdmx-ucmatose -c 0
  refuses 2 "not '256'" rdmx-ucmatose -t 256
}

test_text_that_is_no_number() {
  refuses 2 "not '10x'" rdmx-rping -s -C 10x
  refuses 2 "not '0x'" rdmx-rping -s -C 0x
  refuses 2 "not ''" rdmx-rping -s -C ''
}

test_rping_needs_one_role_and_a_server() {
  refuses 1 'either -s .* or -c' rdmx-rping
  refuses 1 'either -s .* or -c' rdmx-rping -s -c
  refuses 1 'with -a' rdmx-rping -c
}

test_udaddy_refuses_what_no_datagram_holds() {
  refuses 1 '65000 is larger than the largest mtu 4096' rdmx-udaddy -S 65000
  has_lines program.out 'test complete' 'return status 1'
}

test_unknown_port_spaces() {
  refuses 1 'not a port' rdmx-udaddy -p 7174
  refuses 1 '-P takes udp' rdmx-udaddy -P tcp
  refuses 1 '-P takes tcp' rdmx-ucmatose -P udp
}

test_mistyped_settings() {
  RDMX_BACKEND=kernal refuses 1 'RDMX_BACKEND.*kernal|kernal.*RDMX_BACKEND' rdmx-rping -s
  RDMX_VERBS=fast refuses 1 'RDMX_VERBS' rdmx-udaddy
}

test_control_characters_are_never_echoed() {
  refuses 1 'open \\x1b\[31m\\xc2\\x9bX'$'\xc4\x9b' rdmx-copy $'\e[31m\xc2\x9bX\xc4\x9b' 127.0.0.1:9
  refuses 2 '\\x1b\[2J' rdmx-rping -s $'\e[2J'
  refuses 2 "not '.x1b'" rdmx-rping -s -C $'\e'
}

run_checks "$@"
