#!/bin/bash
# The gateway container's first process. Its arguments are flags of `cellgate serve`.
set -euo pipefail

# Engines mount the container's own cgroups read-only. Without them no limit would be enforced.
for mount in $(findmnt --list --noheadings --types cgroup,cgroup2 --options ro --output TARGET); do
    mount -o remount,bind,rw "$mount" || {
        echo "cellgate needs more than this container was granted: see docs/install.md" >&2
        exit 1
    }
done
exec cellgate-supervise --listen 0.0.0.0:8888 "$@"
