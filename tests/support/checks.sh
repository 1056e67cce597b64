# shellcheck shell=bash
# A small harness for tests of whole programs. A script defines functions named test_*, then calls run_checks "$@".
# Each runs in an empty folder of its own, and fails at its first failing command.

export LC_ALL=C
patience=60
declare -A started=()

fail() {
  echo "$*" >&2
  exit 1
}

# skip REASON: ends the check, which is reported as skipped.
skip() {
  echo "$*" >"$folder/skipped"
  exit 0
}

# skip_part REASON: reports that a part of the check was skipped. The rest goes on, and counts as usual.
skip_part() { echo "$*" >>"$folder/skipped-parts"; }

# Some stock programs are there, and an ordinary user's PATH lacks it.
PATH=$PATH:/usr/sbin

# needs PROGRAM_OR_PATH...: skips the check on a machine that lacks one, unless CI is set.
needs() {
  local need
  for need; do
    if [[ $need == /* && -e $need ]] || command -v "$need" >/dev/null; then continue; fi
    [[ -z ${CI:-} ]] || fail "$need is not installed"
    skip "$need is not installed"
  done
}

# start NAME COMMAND...: runs it in the background, with its output in NAME.out and NAME.err.
start() {
  local name=$1
  shift
  echo "+ $name: $*"
  "$@" >"$name.out" 2>"$name.err" &
  started[$name]=$!
}

has_ended() { ! kill -0 "${started[$1]}" 2>/dev/null; }

has_printed() {
  ! has_ended "$1" || fail "$1 ended too soon"
  [[ -s $1.out ]]
}

# eventually COMMAND...: waits until it succeeds.
eventually() {
  local deadline=$((SECONDS + patience))
  until "$@"; do
    ((SECONDS < deadline)) || fail "still not true after $patience s: $*"
    sleep 0.1
  done
}

# finish NAME [STATUS]: waits for what start began, which must end with STATUS, such as 1 or '0|1'; by default 0.
# A program whose last error is $harmless_last_words counts as having succeeded.
finish() {
  local status=0
  eventually has_ended "$1"
  wait "${started[$1]}" || status=$?
  unset "started[$1]"
  [[ -z ${harmless_last_words:-} || $(tail -n 1 "$1.err") != "$harmless_last_words" ]] || status=0
  [[ $status =~ ^(${2:-0})$ ]] || fail "$1 ended with status $status, not ${2:-0}"
}

# run NAME STATUS COMMAND...
run() {
  start "$1" "${@:3}"
  finish "$1" "$2"
}

signal() { kill -s "$1" "${started[$2]}"; }

# contains FILE REGEX
contains() { grep -qE -- "$2" "$1" || fail "$1 does not match: $2"; }

# has_lines FILE LINE...: the file is exactly these lines.
has_lines() { printf '%s\n' "${@:2}" | cmp - "$1" || fail "$1 should be:"$'\n'"$(printf '%.200s\n' "${@:2}")"; }

# has_pings FILE LABEL SIZE COUNT: the file is exactly what rping -v prints.
has_pings() {
  local letters='ABCDEFGHIJKLMNOPQRSTUVWXYZ[\]^_`abcdefghijklmnopqrstuvwxyz' round text lines=()
  while ((${#letters} < $3 + 58)); do letters+=$letters; done
  for ((round = 0; round < $4; round++)); do
    text="rdma-ping-$round: ${letters:round%58}"
    lines+=("$2: ${text:0:$3-1}")
  done
  has_lines "$1" "${lines[@]}"
}

end_started() {
  ((${#started[@]} == 0)) || { kill -s KILL "${started[@]}" && wait; } 2>/dev/null || true
}

# run_checks [REGEX]: runs the test_ functions, or those that match. Finding none is a failure. The status is 77 if
# all were skipped.
run_checks() {
  local check folder passed=0 failed=0 skipped=0
  for check in $(compgen -A function test_ | grep -E -- "${1:-.}"); do
    folder=$(mktemp -d)
    # Not in a condition, where bash would ignore set -e.
    (
      set -euo pipefail
      trap end_started EXIT
      cd "$folder"
      "$check"
    ) >"$folder/log" 2>&1
    # shellcheck disable=SC2181
    if (($? != 0)); then
      failed=$((failed + 1))
      echo "FAILED  $check"
      (cd "$folder" && shopt -s nullglob && tail -v -n 15 log ./*.out ./*.err | cut -c1-300)
    elif [[ -e $folder/skipped ]]; then
      skipped=$((skipped + 1))
      echo "skipped $check: $(<"$folder/skipped")"
    else
      passed=$((passed + 1))
      echo "ok      $check"
      [[ ! -e $folder/skipped-parts ]] || sed "s/^/skipped $check: /" "$folder/skipped-parts"
    fi
    rm -rf "$folder"
  done
  echo "checks: $passed ok, $failed not ok, $skipped skipped"
  ((passed + failed > 0 || skipped == 0)) || return 77
  ((passed > 0 && failed == 0))
}
