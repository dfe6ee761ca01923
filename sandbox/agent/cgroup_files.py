"""States the session's limits where libraries such as DuckDB and joblib look for a container's.

Under runsc, /sys/fs/cgroup is a small tmpfs. The files only inform: the host enforces the limits.
"""

from __future__ import annotations

import contextlib
import math
import os

from . import environment

FOLDER = "/sys/fs/cgroup"
PERIOD_US = 100_000
# Of memory_mb, what gVisor and an idle kernel take, and so no library can have.
OVERHEAD_BYTES = 192 << 20


class CgroupFiles:
    def __init__(self) -> None:
        # Outside a sandbox, these could be the machine's real cgroups.
        self._usable = environment.IN_SANDBOX and os.access(FOLDER, os.W_OK)
        self._written: tuple[int, float] | None = None

    def update(self, cpus: float) -> None:
        if not self._usable:
            return
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (total, cpus) == self._written:
            return
        self._written = total, cpus
        memory = max(total - OVERHEAD_BYTES, total // 4)
        quota = math.ceil(cpus * PERIOD_US)
        files = {
            "memory/memory.limit_in_bytes": memory,
            "cpu/cpu.cfs_quota_us": quota or -1,
            "cpu/cpu.cfs_period_us": PERIOD_US,
        }
        # The user's code can change the folder, which is no reason to refuse a fork.
        with contextlib.suppress(OSError):
            for name, value in files.items():
                os.makedirs(os.path.dirname(f"{FOLDER}/{name}"), exist_ok=True)
                with open(f"{FOLDER}/{name}", "w") as file:
                    file.write(f"{value}\n")
