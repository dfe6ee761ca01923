#!/bin/bash
# Usage: enclose.sh RESOLV_CONF [ROOT]
# The first process of an enclosure's namespaces: see containers.py. It prints a line when they are
# ready, and ends them when its standard input closes.
set -euo pipefail
(($$ == 1)) || exit 1
root=${2:-}

ip link set lo up
if [[ $root ]]; then
    mount --bind "$root" "$root"
    mount -t proc proc "$root/proc"
    mount -t tmpfs -o mode=755 tmpfs "$root/dev"
    cp -a /dev/{full,loop-control,null,random,tty,urandom,zero} "$root/dev"
    cp -P /dev/{fd,stderr,stdin,stdout} "$root/dev"
    mkdir "$root"/dev/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts "$root/dev/pts"
    ln -s pts/ptmx "$root/dev/ptmx"
    mount -t tmpfs tmpfs "$root/dev/shm"
fi
mount --bind "$1" "$root/etc/resolv.conf"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
# With systemd-resolved, the file was a link into /run.
[[ -e $root/etc/resolv.conf ]] || install -D -m 644 "$1" "$(realpath -m /etc/resolv.conf)"

if [[ -d /sys/fs/cgroup/memory ]]; then
    mount -t sysfs sysfs "$root/sys"
    mount -t tmpfs -o mode=755 tmpfs "$root/sys/fs/cgroup"
    while IFS=: read -r _ controllers _; do
        [[ $controllers ]] || continue
        folder=$root/sys/fs/cgroup/${controllers#name=}
        mkdir "$folder"
        mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
    done </proc/self/cgroup
elif [[ $root ]]; then
    mount --rbind /sys "$root/sys"
fi

# Docker's engine would change settings of the whole machine.
mount --bind "$root/proc/sys" "$root/proc/sys"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount -o remount,bind,ro "$root/proc/sys"

if [[ $root ]]; then
    # Whoever enters the namespace from now on has this as the root.
    cd "$root"
    mount --no-canonicalize --move . /
    # The namespace's mounts were private until now, so this shares them with nobody outside.
    mount --no-canonicalize --make-rshared .
fi
echo ready
# While the shell waits for this, it reaps orphans too.
cat >/dev/null
exit
