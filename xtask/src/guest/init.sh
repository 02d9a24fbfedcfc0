#!/bin/busybox sh
# The first process of a guest: sets up a small system, runs /command and reports its exit status.
set -e
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/bin:/sbin RUST_BACKTRACE=0
mkdir -p /proc /sys /dev /tmp /run /etc /mnt
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /tmp
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
echo '127.0.0.1 localhost' >/etc/hosts
[ -e /etc/passwd ] || printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >/etc/passwd
echo "Linux $(uname -r) is up"

set +e
sh /command </dev/null
printf '\ncgflex-guest-exit: %s\n' $?
# Changing a terminal's settings waits until its output has left.
stty -echo
reboot -f
