#!/bin/bash
# Usage: confine.sh WORK_FOLDER COMMAND...
# The first process of the cluster's namespaces: hides or replaces all that a node would change.
set -euo pipefail
export CELLGATE_CLUSTER=$1
shift
(($$ == 1)) || exit 1
work=$CELLGATE_CLUSTER

data=${CELLGATE_DATA_DIR:-/var/lib/cellgate}
mkdir "$work"/{data,sysctl}
mount --bind -o ro "$data" "$work/data"
for folder in /run /var/lib /var/log /sys/fs/cgroup; do
    [[ $folder != /sys/* ]] || mount -t sysfs sysfs /sys
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
done </proc/self/cgroup

# The kubelet sets these unless they already read as it wants them.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"$work/sysctl/${setting##*/}"
    mount --bind "$work/sysctl/${setting##*/}" "/proc/sys/${setting%=*}"
done
# The namespace's mounts were private until now, so this shares them with nobody outside.
mount --make-rshared /

hostname node
ip link set lo up
ip link add node0 type bridge
ip address add 10.200.0.1/24 dev node0
ip link set node0 up
ip route add default dev node0
echo 1 >/proc/sys/net/ipv4/ip_forward

unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export KUBECONFIG=$work/admin.conf KUBECACHEDIR=$work/cache
export PYTHONPATH=$PWD/tests/e2e
python tests/cluster/node.py
"$@"
