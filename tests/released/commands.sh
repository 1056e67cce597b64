#!/usr/bin/env bash
# A user's script for release 0.1.0, with the programs on the PATH. This file is frozen: when it fails, mend them.
# It relies on flags, settings, exit statuses, JSON keys, data, and the lines that rdma-core's programs print too.
set -Eeuo pipefail
unset RDMX_LOG RDMX_FAULTS
export LC_ALL=C RDMX_BACKEND=embedded RDMX_VERBS=native RDMX_FABRIC=released-$$

folder=$(mktemp -d) server=''
cd "$folder"
trap '[[ -z $server ]] || kill -s KILL "$server" 2>/dev/null || true; rm -rf "$folder"' EXIT
trap 'echo "line $LINENO, from line ${BASH_LINENO[0]}, failed: $BASH_COMMAND"; tail -v -n 10 out err server.out' ERR

# exits STATUS COMMAND...: leaves its output in the files out and err.
exits() {
  local status=0
  "${@:2}" >out 2>err || status=$?
  ((status == $1))
}

eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline))
    sleep 0.05
  done
}

json() { jq -e "$1" out >/dev/null; }

serve() {
  "$@" >server.out 2>&1 &
  server=$!
}

server_has_ended() { ! kill -0 "$server" 2>/dev/null; }

server_succeeds() {
  eventually server_has_ended
  wait "$server"
  server=''
}

stop_server() {
  kill "$server"
  wait "$server" || true
  server=''
}

# A server may not be listening yet, so its first client tries until it is.
reach() { eventually exits 0 "$@"; }

# The tool.
exits 0 rdmx --version
grep -qE '[0-9]+\.[0-9]+\.[0-9]+' out
exits 2 rdmx --no-such-flag
exits 0 rdmx devices rdmx0 --json
json '.backend == "embedded" and (.devices[0] | .name == "rdmx0" and .transport == "roce" and .provider == "native")'
json '.devices[0] | .capabilities.atomics and .limits.max_queue_pairs > 0 and (.guid | type == "string")'
json '.devices[0].ports[0] | .number == 1 and .state == "active" and .addresses[0] and .gids[0].gid'
exits 1 rdmx devices absent0
exits 0 rdmx doctor --json
json '.healthy and any(.checks[]; .check == "transfer" and .status == "ok")'
exits 0 rdmx connections -l --json
json '.connections | type == "array"'
# No device can have this name, so the command line is understood and nothing changes.
exits 1 rdmx link add 'bad%d' no-such-if --type siw
exits 1 rdmx link delete 'bad%d'
exits 7 rdmx run -- sh -c 'exit 7'
exits 127 rdmx run ./absent

# The settings.
RDMX_VERBS=auto RDMX_LOG=off exits 0 rdmx-xrc -D rdmx0 -c 5
[[ -s out && ! -s err ]]
RDMX_LOG=trace exits 0 rdmx-xrc
[[ -s err ]]
for setting in RDMX_LOG=warn RDMX_LOG=info RDMX_BACKEND=auto; do exits 0 env "$setting" rdmx devices; done
for name in RDMX_BACKEND RDMX_VERBS RDMX_LOG RDMX_FABRIC RDMX_FAULTS; do exits 1 env "$name=mis/typed" rdmx devices; done
RDMX_FAULTS='fail create_qp ENOMEM' exits 1 rdmx-xrc
RDMX_FAULTS='seed 7; fail create_qp ENOMEM after=1000 times=always; delay create_qp 1ms chance=0.5' exits 0 rdmx-xrc
RDMX_FAULTS='limit max_queue_pairs 77' exits 0 rdmx devices --json
json '.devices[0].limits.max_queue_pairs == 77'

# The counterparts of rdma-core's programs.
serve rdmx-rping -s -a 127.0.0.1 -p 7001 -S 32 -P
reach rdmx-rping -c -a 127.0.0.1 -I 127.0.0.1 -p 7001 -C 2 -S 24 -v -V -q -d --timeout 20
diff out <(printf 'ping data: rdma-ping-%s\n' '0: ABCDEFGHIJ' '1: BCDEFGHIJK')
exits 0 rdmx-rping -c -a 127.0.0.1 -p 7001 -C 1 -S 32 -V
RDMX_FABRIC=elsewhere-$$ exits 1 rdmx-rping -c -a 127.0.0.1 -p 7001 -C 1 -S 32
stop_server

serve rdmx-ucmatose -b 127.0.0.1 -f ip -P tcp -p 7002 -c 1 -C 5 -S 200 -m
reach rdmx-ucmatose -s 127.0.0.1 -f ip -P tcp -p 7002 -c 1 -C 5 -S 200 -m -t 32 -a 18 -d --timeout 20
server_succeeds
grep -qx 'data transfers complete' out

serve rdmx-udaddy -b 127.0.0.1 -P udp -c 1 -C 5 -S 200
reach rdmx-udaddy -s 127.0.0.1 -f ip -p 0x111 -c 1 -C 5 -S 200 -t 32 -d --timeout 20
server_succeeds
grep -qx 'data transfers complete' out

is_heard() { exits 0 rdmx-mckey -m 233.252.0.7 -b 127.0.0.1 -s -o -l -C 5 -S 200 --settle 0 && server_has_ended; }
serve rdmx-mckey -m 233.252.0.7 -b 127.0.0.1 -p 0x111 -c 1 -C 5 -S 200 -d --timeout 60
eventually is_heard
server_succeeds
grep -qx 'data transfers complete' server.out

# The examples of connections.
for program in rdmx-echo-server rdmx-echo-epoll; do
  serve "$program" 127.0.0.1:7003
  reach rdmx-echo-client 127.0.0.1:7003 one two
  diff out <(printf '%s\n' one two)
  stop_server
done

seq 100000 >original
serve rdmx-copy --listen 127.0.0.1:7004 copy
reach rdmx-copy --timeout 20 original 127.0.0.1:7004
server_succeeds
cmp original copy

put() { rdmx-key-value put 127.0.0.1:7005 key <original; }
serve rdmx-key-value serve 127.0.0.1:7005
reach put
exits 0 rdmx-key-value get 127.0.0.1:7005 key
cmp original out
exits 1 rdmx-key-value get 127.0.0.1:7005 absent
stop_server
echo 'All commands work as released.'
