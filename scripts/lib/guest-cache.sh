# shellcheck shell=bash disable=SC2154 # scripts/guest sets the options, job and qemu.
# What scripts/guest keeps between runs: unpacked kernels, the siw module, and guests saved just after booting.

# cached PATH MAKER: unless PATH exists, has MAKER build it in an empty folder, as "result", and moves that into place.
# PATH is therefore complete if it exists, however many runs start at once and wherever one is interrupted.
cached() {
  [[ ! -e $1 ]] || return 0
  (
    flock 9
    [[ ! -e $1 ]] || exit 0
    rm -rf "$1.partial"
    mkdir "$1.partial"
    cd "$1.partial" || exit
    "$2"
    mv result "$1"
    rm -rf "$1.partial"
  ) 9>"$1.lock"
}

# Debian 12's kernels are used where it has them, because the tools that come with a kernel's headers then run on
# every later release too.
use_kernel_archive() {
  local suites=(bookworm bookworm-security)
  [[ $series != newest ]] || suites=(stable-backports)
  debian_mirror >/dev/null || unavailable "$no_debian_mirror"
  use_debian "$architecture" "${suites[@]}" || unavailable "Debian's archive, which has the guests' kernels, cannot be read"
}

unpack() { debian_unpack "$@" || unavailable "the guests' kernels cannot be downloaded from Debian's archive"; }

unpack_kernel() {
  local meta=linux-image-$architecture image parts
  [[ $series != 6.12 ]] || meta=linux-image-$series-$architecture
  use_kernel_archive
  image=$(debian_needs "$meta" '^linux-image-' | sed -n 1p) || true
  [[ -n $image ]] || fail "Debian's archive no longer has $meta"
  echo "guest: unpacking $image into $kernel" >&2
  # Later kernels come in several packages, which keep their files under usr.
  mapfile -t parts < <(debian_needs "$image" '^linux-(base|binary|modules)-')
  unpack result "$image" "${parts[@]}"
  [[ -d result/lib ]] || ln -s usr/lib result/lib
  find result -name 'vmlinuz*' -type f -exec mv {} vmlinuz \;
  mv vmlinuz result
  depmod -b result "$(ls result/lib/modules)"
}

# Debian ships no siw module, so it is compiled from Debian's kernel source.
build_siw() {
  local headers=$PWD/usr/src/linux-headers-$release tools
  echo "guest: compiling siw for Linux $release" >&2
  use_kernel_archive
  mapfile -t tools < <(debian_needs "linux-headers-$release" '^linux-(kbuild|headers)')
  ((${#tools[@]})) || fail "Debian's archive no longer has the headers of Linux $release; delete $cache"
  unpack . "linux-source-$series" "linux-headers-$release" "${tools[@]}"
  sed -i "s#/usr/src#$PWD/usr/src#" "$headers/Makefile"
  tar -xf "usr/src/linux-source-$series.tar.xz" --strip-components=4 \
    "linux-source-$series/drivers/infiniband/sw/siw"
  make -s -j"$(nproc)" -C "$headers" M="$PWD/siw" CC=gcc CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= \
    modules >&2
  strip -g -o "$kernel/lib/modules/$release/siw.ko" siw/siw.ko
  depmod -b "$kernel" "$release"
  touch result
}

# It holds only what is needed to mount this machine's root.
build_initramfs() {
  local module count=10
  mkdir -p root/{bin,modules}
  cp /bin/busybox root/bin/
  install "$scripts/lib/guest-init.sh" root/init
  echo "$kernel" >root/kernel
  modprobe -d "$kernel" -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p overlay |
    awk '$1 == "insmod" && !seen[$2]++ {sub(/^insmod /, ""); sub(/ +$/, ""); print}' |
    while read -r module; do
      xz -dcf "$module" >"root/modules/$count.ko"
      count=$((count + 1))
    done
  (cd root && find . | cpio --quiet -o -H newc) >initrd
}

# Emulating a boot takes several times as long as restoring its result.
save_booted_guest() {
  local deadline=$((SECONDS + 300))
  build_initramfs
  : >console
  {
    until grep -qE 'guest-ready|Kernel panic' console || ((SECONDS > deadline)); do sleep 0.2; done
    ! grep -q guest-ready console || printf '%s\n' 'migrate_set_parameter max-bandwidth 100G' \
      'migrate "exec:cat >result"' 'info migrate'
    echo quit
  } | {
    "${qemu[@]}" -serial file:console -monitor stdio -kernel "$kernel/vmlinuz" -initrd initrd \
      -append "console=$console quiet panic=-1 mitigations=off cryptomgr.notests driver=$driver order=$order" \
      >monitor || echo 'Kernel panic, or QEMU did not start' >>console
  } || true
  grep -q 'Migration status: completed' monitor || fail "Linux $release did not boot:"$'\n'"$(tail -n 40 console)"
}

# Sets kernel and snapshot, and completes the qemu command.
prepare_cache() {
  local recipe
  mkdir -p "${XDG_CACHE_HOME:-$HOME/.cache}/rdmx/guest"
  cache=$(readlink -f "${XDG_CACHE_HOME:-$HOME/.cache}/rdmx/guest")
  kernel=$cache/kernel-$series
  cached "$kernel" unpack_kernel
  release=$(ls "$kernel/lib/modules")
  [[ $driver != siw ]] || cached "$kernel/siw-built" build_siw

  qemu+=(-accel tcg -smp "$cpus" -m 4G -nodefaults -nic none -display none -no-reboot
    -virtfs 'local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap'
    -virtfs "local,path=${job//,/,,},mount_tag=job,security_model=none")
  recipe=$({ "${qemu[0]}" --version && cat "$scripts"/lib/guest-{cache,init}.sh; } | cksum)
  snapshot=$kernel/saved-$driver-$order-$cpus-${recipe%% *}
  cached "$snapshot" save_booted_guest
}
