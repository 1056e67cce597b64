#!/usr/bin/env bash
# `rdmx run` itself, and what its two libraries export. BUILD is the build folder.
# shellcheck source=tests/compat/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

export RDMX_BACKEND=embedded PATH=$BUILD/bin:$PATH
private=$(readlink -f "$BUILD/lib/rdmx")

# Those that a program links today; one @ marks a layout that was given up in 2007.
exports_of() { nm --dynamic --defined-only --with-symbol-versions "$1" | awk '/@@/ { print $3 }' | sort; }

test_it_exports_all_that_the_system_does_in_the_same_versions() {
  local system
  system=$(pkg-config --variable=libdir libibverbs)
  exports_of "$private/cm/librdmacm.so.1" >cm.out
  contains cm.out '^rdma_establish@@RDMACM_1\.2$'
  exports_of "$system/librdmacm.so.1" | comm -13 cm.out - | diff /dev/null -
  exports_of "$private/verbs/libibverbs.so.1" | grep -v '@RDMX_PRIVATE$' >verbs.out
  contains verbs.out '^ibv_reg_mr@@IBVERBS_1\.1$'
  exports_of "$system/libibverbs.so.1" | comm -13 verbs.out - | diff /dev/null -
}

# scripts/toolchains leaves the newest release there. Loading binds every symbol that a library imports.
test_libraries_of_other_releases_load() {
  local library others=("$here"/../../build-toolchains/conda/lib/lib{mlx5,efa}.so.1)
  [[ -e ${others[0]} ]] || skip 'scripts/toolchains has not fetched the newest rdma-core'
  for library in "${others[@]}"; do
    run load 0 rdmx run /usr/bin/python3 -c 'import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_NOW)' "$library"
  done
  run devices 0 rdmx run "$here/../../build-toolchains/conda/bin/ibv_devinfo" -v
  contains devices.out rdmx0
}

test_a_programs_own_search_path_does_not_defeat_it() {
  cp -r "$BUILD/bin/rdmx" "$BUILD"/lib .
  rm lib/rdmx/verbs/tree
  mv lib 'with space'
  "$CXX" -xc - -o listing -libverbs -Wl,--disable-new-dtags,-rpath,"$(pkg-config --variable=libdir libibverbs)" <<'END'
#include <infiniband/verbs.h>
#include <stdio.h>
int main(void) { return puts(ibv_get_device_name(*ibv_get_device_list(NULL))) < 0; }
END
  run listing 0 rdmx run ./listing
  has_lines listing.out rdmx0
  run listing 0 env LD_LIBRARY_PATH="$PWD/with space" ./rdmx run ./listing
  has_lines listing.out rdmx0
}

test_a_call_on_a_path_leaves_dlerror_alone() {
  "$CXX" -xc - -o loader <<'END'
#include <dlfcn.h>
#include <unistd.h>
int main(void) { return dlopen("/absent.so", RTLD_NOW) != NULL || access("/", F_OK) != 0 || dlerror() == NULL; }
END
  run loader 0 rdmx run ./loader
}

# The library does not depend on libibverbs, so its destructor runs after that of the preloaded one.
test_the_device_works_until_every_destructor_has_run() {
  "$CXX" -xc - -o late.so -shared -fPIC <<'END'
#include <dirent.h>
#include <stdio.h>
void link_me(void) {}
__attribute__((destructor)) static void count_threads(void) {
  int count = 0;
  for (DIR* folder = opendir("/proc/self/task"); readdir(folder) != NULL;) ++count;
  printf("%d threads\n", count - 2);
}
END
  "$CXX" -xc - -xnone -o exiting "$PWD/late.so" -libverbs <<'END'
#include <infiniband/verbs.h>
void link_me(void);
int main(void) { return link_me(), ibv_open_device(*ibv_get_device_list(NULL)) == NULL; }
END
  run exiting 0 rdmx run ./exiting
  has_lines exiting.out '2 threads'
}

test_a_program_that_is_out_of_reach_is_announced() {
  "$CXX" -xc - -o static -static <<<'int main(void) { return 3; }'
  run static 3 rdmx run ./static
  contains static.err 'will not run on rdmx, because it is linked statically'
  run dynamic 0 rdmx run true
  [[ ! -s dynamic.err ]]
  ((EUID == 0)) || skip_part 'making a set-user-ID program needs root'
  ((EUID == 0)) || return 0
  install -m 4755 -o nobody "$(type -P true)" privileged
  run privileged 0 rdmx run ./privileged
  contains privileged.err 'set-user-ID'
}

test_libraries_of_different_builds_refuse_each_other() {
  needs rping
  sed 's/rdmx-build-/rdmx-other-/' "$private/cm/librdmacm.so.1" >librdmacm.so.1
  run mixed '[1-9][0-9]*' env LD_LIBRARY_PATH=".:$private/verbs" rping -s -a 127.0.0.1
  contains mixed.err 'are of different builds'
}

test_the_log_names_a_limit_once_while_a_program_probes() {
  RDMX_LOG=info run probe 0 rdmx run /usr/bin/python3 -c '
from ctypes import CDLL, POINTER, c_void_p
verbs = CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
verbs.ibv_open_device.restype = c_void_p
context = c_void_p(verbs.ibv_open_device(c_void_p(verbs.ibv_get_device_list(None)[0])))
for size in range(2000000, 2000050):
    verbs.ibv_create_cq(context, size, None, None, 0)'
  contains probe.err 'cqe is 2000000, and rdmx0 allows 1048576'
  (($(grep -c cqe probe.err) < 5))
}

test_dlopen_finds_ours_and_vendors_libraries_load_on_it() {
  run load 0 rdmx run /usr/bin/python3 -c '
import ctypes
for name in "libmlx5.so.1", "libmlx4.so.1", "libefa.so.1", "librdmacm.so.1", "libibverbs.so":
    library = ctypes.CDLL(name)
library.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
library.ibv_get_device_name.restype = ctypes.c_char_p
device = ctypes.c_void_p(library.ibv_get_device_list(None)[0])
print(library.ibv_get_device_name(device).decode(), ctypes.CDLL("libmlx5.so.1").mlx5dv_is_supported(device) & 1)
print(*sorted({line.split(None, 5)[5] for line in open("/proc/self/maps") if "libibverbs" in line or "librdmacm" in line}),
      sep="", end="")'
  has_lines load.out 'rdmx0 0' "$private/cm/librdmacm.so.1" "$private/verbs/libibverbs.so.1"
}

test_arguments_arrive_as_they_were_given() {
  local words=('' 'a b' -- --help '[1,2]' "\$HOME" devices ++ -x=1)
  run with_dashes 0 rdmx run -- printf '%s\n' "${words[@]}"
  has_lines with_dashes.out "${words[@]}"
  run without 0 rdmx run printf '%s\n' "${words[@]}"
  has_lines without.out "${words[@]}"
}

test_the_status_and_signals_are_the_programs() {
  run status 42 rdmx run sh -c 'exit 42'
  run killed 139 rdmx run sh -c 'ulimit -c 0; kill -s SEGV $$'
  start trapped rdmx run sh -c 'trap "exit 7" TERM; echo ready; while sleep 0.1; do :; done'
  eventually has_printed trapped
  signal TERM trapped
  finish trapped 7
}

test_the_program_inherits_no_descriptor_and_no_signal_setting() {
  local show='ls /proc/self/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status'
  run plain 0 sh -c "$show"
  run under 0 rdmx run sh -c "$show"
  diff plain.out under.out
}

test_the_search_path_is_kept_and_does_not_grow() {
  run path 0 env LD_LIBRARY_PATH=/first::/last rdmx run rdmx run printenv LD_LIBRARY_PATH
  has_lines path.out "$private/cm:$private/verbs:/first::/last"
  run preload 0 env LD_PRELOAD=libm.so.6 rdmx run rdmx run printenv LD_PRELOAD
  has_lines preload.out "libm.so.6:$private/verbs/librdmx-paths.so:$private/verbs/librdmx-verbs.so:$private/cm/librdmx-cm.so"
  run empty 0 env LD_LIBRARY_PATH= rdmx run printenv LD_LIBRARY_PATH
  has_lines empty.out "$private/cm:$private/verbs"
}

test_mistakes_are_named() {
  run nothing 2 rdmx run --
  contains nothing.err 'PROGRAM is required'
  run option 2 rdmx run --verbose true
  contains option.err '--verbose'
  run help 0 rdmx run --help
  contains help.out 'PROGRAM \[ARGUMENT'
  run missing 127 rdmx run ./absent
  contains missing.err 'cannot run \./absent: No such file'
  touch plain
  run forbidden 126 rdmx run ./plain
  run setting 125 env RDMX_FABRIC='no spaces' rdmx run touch ran
  contains setting.err RDMX_FABRIC
  [[ ! -e ran ]]
}

test_it_never_falls_back_on_the_systems_libraries() {
  mkdir lib 'a;b'
  cp -P "$BUILD"/lib/librdmx.so* lib
  run incomplete 125 env LD_LIBRARY_PATH=lib rdmx run touch ran
  contains incomplete.err 'cannot read .*/lib/rdmx/verbs/librdmx-'
  mv lib 'a;b' && ln -s 'a;b/lib' lib
  run unnameable 125 env LD_LIBRARY_PATH=lib rdmx run touch ran
  contains unnameable.err 'LD_LIBRARY_PATH cannot name'
  [[ ! -e ran ]]
}

run_checks "$@"
