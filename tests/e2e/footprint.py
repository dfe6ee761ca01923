"""What one gateway holds on the machine, as the kernel tells it: processes, cgroups, mounts and
loop devices. Other gateways may be running, and nothing of theirs is counted or touched."""

import contextlib
import ctypes
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
IN_MOVED_TO, IN_CREATE = 0x80, 0x100
EVENT = struct.Struct("iIII")
SETTLE_S = 20
libc = ctypes.CDLL(None, use_errno=True)


def read(path):
    """Empty for a file that has just gone."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def opened(pid):
    """What a process's descriptors name."""
    names = []
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                names.append(os.readlink(link))
    return names


def cpu_ns(pids):
    """The CPU time that these processes' threads have used."""
    files = [file for pid in pids for file in Path(f"/proc/{pid}").glob("task/*/schedstat")]
    assert files or not pids
    return sum(int(row.split()[0]) for row in map(read, files) if row)


def settle(check):
    """Polls until `check` finds nothing, and returns what it found last."""
    deadline = time.monotonic() + SETTLE_S
    while (found := check()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


class Footprint:
    def __init__(self, state_dir):
        self.state_dir = state_dir
        self.marker = f"/{state_dir.parent.name}/"
        self.ids = set()
        self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        assert self.events >= 0, os.strerror(ctypes.get_errno())

    def watch(self):
        """From now on every sandbox is remembered, since its cgroup could outlive its folder."""
        folder = bytes(self.state_dir / "sandboxes")
        watch = libc.inotify_add_watch(self.events, folder, IN_CREATE | IN_MOVED_TO)
        assert watch >= 0, os.strerror(ctypes.get_errno())
        self.ids |= self.sandboxes()

    def sandboxes(self):
        """The ids of those that have a folder now."""
        return {folder.name for folder in self.state_dir.glob("sandboxes/*")}

    def all_sandboxes(self):
        """The ids of all that there have been."""
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.events, 1 << 16):
                while data:
                    end = EVENT.size + EVENT.unpack_from(data)[3]
                    self.ids.add(data[EVENT.size : end].rstrip(b"\0").decode())
                    data = data[end:]
        self.ids |= self.sandboxes()
        return self.ids - {""}

    def cgroups(self):
        """Children come before their parents."""
        names = {f"cellgate-{id}" for id in self.all_sandboxes()}
        folders = (Path(folder) for folder, _, _ in os.walk(CGROUPS, topdown=False))
        return [folder for folder in folders if names.intersection(folder.parts)]

    def sandbox_processes(self):
        return {int(pid) for each in self.cgroups() for pid in read(each / "cgroup.procs").split()}

    def is_still(self):
        """Whether the sandboxes use no CPU at all for a while. Idle ones would use some."""
        pids = self.sandbox_processes()
        before = cpu_ns(pids)
        time.sleep(0.3)
        return cpu_ns(pids) == before

    def processes(self):
        """Those of the sandboxes, and those whose arguments name the gateway's folder."""
        pids = filter(str.isdigit, os.listdir("/proc"))
        named = {int(pid) for pid in pids if self.marker in read(f"/proc/{pid}/cmdline")}
        return named | self.sandbox_processes()

    def named(self, name):
        """The launcher's processes: cellgate-keeper, cellgate-launch or cellgate-worker."""
        pids = [pid for pid in os.listdir("/proc") if pid.isdigit()]
        alike = [pid for pid in pids if read(f"/proc/{pid}/comm") == f"{name}\n"]
        return [int(pid) for pid in alike if self.marker in read(f"/proc/{pid}/cmdline")]

    def mounts(self):
        points = [line.split()[1] for line in read("/proc/self/mounts").splitlines()]
        return [point for point in reversed(points) if point.startswith(f"{self.state_dir}/")]

    def loop_devices(self):
        files = Path("/sys/block").glob("loop*/loop/backing_file")
        return [f"/dev/{file.parts[3]}" for file in files if self.marker in read(file)]

    def leftovers(self):
        found = {
            "processes": [(pid, read(f"/proc/{pid}/cmdline")[:200]) for pid in self.processes()],
            "cgroups": self.cgroups(),
            "mounts": self.mounts(),
            "loop devices": self.loop_devices(),
            "sandbox folders": self.sandboxes(),
        }
        return {kind: items for kind, items in found.items() if items}

    def assert_gone(self):
        left = settle(self.leftovers)
        assert not left, f"The gateway left behind: {left}"

    def _kill(self, pids):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # On cgroup v1 a frozen process dies only when thawed.
        for cgroup in self.cgroups():
            if (cgroup / "freezer.state").exists():
                with contextlib.suppress(OSError):
                    (cgroup / "freezer.state").write_text("THAWED")
        return pids

    def kill_sandboxes(self):
        """Kills those that run now, behind the gateway's back."""
        pids = self.sandbox_processes()
        assert pids
        assert not settle(lambda: self._kill(pids & self.sandbox_processes()))

    def _remove_cgroups(self):
        for cgroup in self.cgroups():
            with contextlib.suppress(OSError):
                cgroup.rmdir()
        return self.cgroups()

    def reboot(self):
        """Does to the gateway what a reboot would: only its files stay."""
        assert not settle(lambda: self._kill(self.processes()))
        assert not settle(self._remove_cgroups)
        for point in self.mounts():
            subprocess.run(["umount", "--lazy", point], check=True)
        # They clear themselves when unmounted. Detaching one by name could hit its next user.
        assert not settle(self.loop_devices)

    def erase(self):
        try:
            self.reboot()
        finally:
            os.close(self.events)
