"""Lets a kernel be saved while it holds files of the workspace that were replaced or deleted.

gVisor restores an open or mapped file by its name, which such a file no longer has. So before a
save, the init connects to a socket here, and the kernel exchanges each of them for a copy in
memory. What cannot be moved safely stays, and the init then refuses the save.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import os
import socket
import stat
import tempfile
import time
from typing import Any, NamedTuple

from . import mappings

SOCKET = "/tmp/.cellgate/unlinked-files"
# A file whose size, time or offset changes within this long is in use by a thread.
QUIET_S = 0.05

_WORKSPACE = os.getcwd() + os.sep


class Uses(NamedTuple):
    fds: list[int]
    mapped: list[mappings.Mapping]


def serve(loop: Any) -> None:
    """Listen on a tornado loop. Closing the connection is the answer."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET)
    listener.listen()

    def answer(*_: Any) -> None:
        with contextlib.suppress(OSError), listener.accept()[0]:
            _move_all()

    loop.add_callback(loop.add_handler, listener, answer, loop.READ)


def _has_name(name: str, inode: int) -> bool:
    return os.path.lexists(name) and os.lstat(name).st_ino == inode


def _unlinked(pid: str) -> dict[int, Uses]:
    """A process's uses of such files, by inode."""
    found: dict[int, Uses] = collections.defaultdict(lambda: Uses([], []))
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                link = f"/proc/{pid}/fd/{fd}"
                name, held = os.readlink(link), os.stat(link)
                is_file = name.startswith(_WORKSPACE) and stat.S_ISREG(held.st_mode)
                if is_file and not _has_name(name, held.st_ino):
                    found[held.st_ino].fds.append(int(fd))
        for mapping in mappings.below(_WORKSPACE, pid):
            if not _has_name(mapping.name, mapping.inode):
                found[mapping.inode].mapped.append(mapping)
    return found


def _move_all() -> None:
    own = str(os.getpid())
    # Another process may share the file with the kernel, and would not see the copy.
    if any(_unlinked(pid) for pid in os.listdir("/proc") if pid.isdecimal() and pid != own):
        return
    for fds, mapped in _unlinked(own).values():
        shared = [mapping for mapping in mapped if mapping.shared]
        if fds:
            _move(fds, shared)
        for mapping in mapped:
            # Shared mappings of one file must go on showing each other's changes.
            alone = not mapping.shared or (not fds and len(shared) == 1)
            if alone and _fits(mapping.size):
                mappings.move_to_memory(mapping)


def _fits(size: int) -> bool:
    """The copy counts against the session's memory, and must not be what exhausts it."""
    return size <= os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3


def _state(fd: int) -> tuple[int, int, int, int]:
    status = os.fstat(fd)
    return status.st_ino, status.st_size, status.st_mtime_ns, os.lseek(fd, 0, os.SEEK_CUR)


def _move(fds: list[int], shared: list[mappings.Mapping]) -> None:
    status, before = os.fstat(fds[0]), {fd: _state(fd) for fd in fds}
    readers = [fd for fd in fds if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY]
    if (readers and not _fits(status.st_size)) or (shared and not readers):
        return
    with contextlib.ExitStack() as stack:
        copy = stack.enter_context(tempfile.NamedTemporaryFile(dir="/tmp"))
        # Without a reader, nobody can ever see the content again.
        while readers and (block := os.pread(readers[0], 1 << 20, copy.tell())):
            copy.write(block)
        copy.truncate(status.st_size)
        copy.flush()
        # Duplicates of one descriptor share an offset, so they get one replacement.
        replacements: dict[int, int] = {}
        time.sleep(QUIET_S)
        if any(_state(fd) != before[fd] for fd in fds):
            return
        for fd, (*_, offset) in before.items():
            twin = next((other for other in replacements if _share_offset(fd, other)), None)
            if twin is not None:
                replacements[fd] = replacements[twin]
                continue
            flags = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            replacements[fd] = os.open(copy.name, flags)
            stack.callback(os.close, replacements[fd])
            os.lseek(replacements[fd], offset, os.SEEK_SET)
        for mapping in shared:
            mappings.move_to_file(mapping, copy.fileno())
        for fd, replacement in replacements.items():
            os.dup2(replacement, fd, os.get_inheritable(fd))


def _share_offset(one: int, other: int) -> bool:
    """Status flags are shared exactly when the offset is, and a regular file ignores this one."""
    before = os.get_blocking(other)
    os.set_blocking(one, not os.get_blocking(one))
    shared = os.get_blocking(other) != before
    os.set_blocking(one, not os.get_blocking(one))
    return shared
