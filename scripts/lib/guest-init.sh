#!/bin/busybox sh
# shellcheck shell=dash disable=SC2154 # The kernel's command line sets driver and order.
# The guest's first process. What comes before "guest-ready" runs once; every job starts from a saved copy of that.
set -e
/bin/busybox --install -s /bin
mkdir -p /host /scratch /new /proc /sys
mount_host() { mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host; }
on_host() { chroot /host /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"; }

for module in /modules/*; do insmod "$module"; done
mount_host
mount -t sysfs sys /host/sys
case $order in
  cm-first) first=rdma_cm ;;
  uverbs-first) first=ib_uverbs ;;
esac
case $driver in
  rxe) module=rdma_rxe ;;
  siw) module=siw ;;
esac
# The drivers ask for their checksums by name, where the kernel still has those as modules.
for checksum in crc32_generic crc32c_generic; do on_host modprobe -q -d "$(cat /kernel)" $checksum || true; done
on_host modprobe -d "$(cat /kernel)" -a "$first" rdma_ucm ib_umad veth "$module"
on_host ip -batch - <<LINKS
link set lo up
link add eth0 type veth peer name eth1
address add 192.0.2.1/24 dev eth0
address add 2001:db8::1/64 dev eth0 nodad
link set eth0 up
link set eth1 up
LINKS
on_host rdma link add "${driver}0" type "$driver" netdev eth0
until ip address show dev eth0 | grep -q fe80 && ! ip address | grep -q tentative; do sleep 0.2; done
# QEMU cannot save a guest that has a shared folder mounted.
umount /host/sys /host
echo guest-ready
read -r _

mount_host
mount -t tmpfs tmpfs /scratch
mkdir -p /scratch/upper/job /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 job /new/job
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/shm /new/usr/lib/modules
mount -t tmpfs shm /new/dev/shm
mount --bind "/new$(cat /kernel)/lib/modules" /new/usr/lib/modules
ln -s /proc/self/fd /new/dev/fd
date -s "@$(cat /new/job/time)" >/dev/null
exec switch_root /new /bin/bash /job/boot
