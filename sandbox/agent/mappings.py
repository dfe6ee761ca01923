"""Lists a process's mappings of files, and gives one of the kernel's own another backing."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from typing import Any, NamedTuple

BLOCK_BYTES = 1 << 20
MAP_FIXED = 0x10
MREMAP_MAYMOVE_FIXED = 3
_ENTRY = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) (\S+) ([0-9a-f]+) \S+ (\d+) +(/.*)\n(?=[0-9a-f]+-[0-9a-f]+ |\Z)",
    re.MULTILINE,
)
_PROTECTIONS = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}


class Mapping(NamedTuple):
    address: int
    size: int
    permissions: str
    offset: int
    inode: int
    name: str

    @property
    def shared(self) -> bool:
        return "s" in self.permissions

    @property
    def protection(self) -> int:
        return sum(_PROTECTIONS.get(letter, 0) for letter in self.permissions)


def below(folder: str, pid: str) -> list[Mapping]:
    """`folder` ends in a slash. A name with a line break, escaped or not, is left out."""
    with open(f"/proc/{pid}/maps", "rb") as file:
        entries = _ENTRY.findall(os.fsdecode(file.read()))
    return [
        Mapping(int(start, 16), int(end, 16) - int(start, 16), mode, int(at, 16), int(inode), name)
        for start, end, mode, at, inode, name in entries
        if name.startswith(folder) and "\\012" not in name
    ]


def _call(name: str, *arguments: int) -> int:
    import ctypes

    function: Any = ctypes.PyDLL(None, use_errno=True)[name]
    function.restype = ctypes.c_int if name in ("mprotect", "munmap") else ctypes.c_ssize_t
    result: int = function(*map(ctypes.c_ssize_t, arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name} failed")
    return result


def move_to_file(mapping: Mapping, fd: int) -> None:
    """For a shared mapping. `fd` is a copy of its file."""
    flags = MAP_FIXED | mmap.MAP_SHARED
    _call("mmap", mapping.address, mapping.size, mapping.protection, flags, fd, mapping.offset)


def move_to_memory(mapping: Mapping) -> None:
    """Replace it with a copy of what it shows. One that a thread changes meanwhile stays."""
    import ctypes

    size = mapping.size
    flags = mmap.MAP_ANONYMOUS | (mmap.MAP_SHARED if mapping.shared else mmap.MAP_PRIVATE)
    copy = _call("mmap", 0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    with contextlib.ExitStack() as stack:
        stack.callback(_call, "munmap", copy, size)
        copied = _read(mapping, copy) if "r" in mapping.permissions else 0
        _call("mprotect", copy, size, mapping.protection)
        compare = ctypes.PyDLL(None).memcmp
        if compare(*map(ctypes.c_size_t, (copy, mapping.address, copied))) == 0:
            _call("mremap", copy, size, size, MREMAP_MAYMOVE_FIXED, mapping.address)
            stack.pop_all()


def _read(mapping: Mapping, target: int) -> int:
    """Copy up to the end of the file, where touching the memory itself would raise SIGBUS."""
    import ctypes

    done = 0
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        while done < mapping.size:
            try:
                wanted = min(BLOCK_BYTES, mapping.size - done)
                block = os.pread(memory.fileno(), wanted, mapping.address + done)
            except OSError:
                if not done:
                    raise
                break
            ctypes.memmove(target + done, block, len(block))
            done += len(block)
    return done
