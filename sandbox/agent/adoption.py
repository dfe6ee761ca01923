"""Turns a restored copy of a kernel into a session of its own."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import struct
import sys
import tempfile
import uuid
from typing import Any

from . import environment
from .cgroup_files import CgroupFiles
from .cpus import ThreadPools

MAX_CPUS = 4096


class Adoption:
    def __init__(self, kernel: Any, connection_file: str) -> None:
        self._kernel = kernel
        self._connection_file = connection_file
        with open(connection_file, encoding="utf-8") as file:
            self._connection = json.load(file)
        self._pools = ThreadPools(lambda *call: kernel.io_loop.add_callback(*call))
        self._cgroup_files = CgroupFiles()

    def adopt(self, request: dict[str, Any]) -> None:
        """Raise ValueError for a bad request. The key changes first, so it signs that error too."""
        key = request.get("key")
        if not isinstance(key, str):
            raise ValueError("key must be a string")
        self._kernel.session.change_identity(key.encode())
        self._store_key(key)
        env = environment.checked(request.get("env", {}))
        cpus = request.get("cpus", 0)
        if not isinstance(cpus, (int, float)) or not 0 <= cpus <= MAX_CPUS:
            raise ValueError(f"cpus must be a number from 0 to {MAX_CPUS}")
        environment.update(env)
        self._pools.resize(math.ceil(cpus), env)
        self._cgroup_files.update(cpus)
        self._kernel.ident = str(uuid.uuid4())
        self._kernel.shell.displayhook.topic = self._kernel._topic("execute_result")
        _renew_secrets()
        if request.get("fresh"):
            _reseed()
            _forget_history(self._kernel.shell)

    def _store_key(self, key: str) -> None:
        if key == self._connection.get("key"):
            return
        self._connection["key"] = key
        # Only the user's own tools read the file again. If they removed its folder or filled the
        # disk, that is no reason to refuse them a fork.
        with contextlib.suppress(OSError):
            fd = os.open(self._connection_file, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                # Truncating to nothing first would make some file systems write to disk at close.
                os.ftruncate(fd, os.write(fd, json.dumps(self._connection).encode()))
            finally:
                os.close(fd)


def _renew_secrets() -> None:
    """Renew the generators that no user seeds, and that even forks must not share."""
    vars(tempfile)["_name_sequence"] = None
    if "_ssl" in sys.modules:
        sys.modules["_ssl"].RAND_add(os.urandom(32), 32.0)


def _reseed() -> None:
    entropy = os.urandom(104)
    random.seed(int.from_bytes(entropy[:32], "little"))
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(struct.unpack("8I", entropy[32:64]))
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"].current_process().authkey = entropy[64:96]
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(int.from_bytes(entropy[96:], "little"))


def _forget_history(shell: Any) -> None:
    history = shell.history_manager
    getattr(history, "outputs", {}).clear()  # Silent cells leave what they print here.
    if shell.execution_count == 1:
        return
    history.reset()
    with history.db:
        history.db.execute("DELETE FROM history")
        history.db.execute("DELETE FROM output_history")
    history._i00 = history._i = history._ii = history._iii = ""
    shell.displayhook.flush()
    # Otherwise IPython takes these for the user's own variables, and never sets them again.
    shell.push({"_": "", "__": "", "___": ""}, interactive=False)
    for name in ("_i", "_ii", "_iii", *(f"_i{n}" for n in range(shell.execution_count))):
        shell.user_ns.pop(name, None)
    shell.execution_count = 1
