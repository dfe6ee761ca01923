"""Sizes thread pools for the sandbox's CPU limit instead of the host's cores."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Collection
from typing import Any

from . import environment

VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "PYTHON_CPU_COUNT",
)
# threadpoolctl's name for a library, and the variable that the library reads when it loads.
LIBRARIES = {
    "openblas": "OPENBLAS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
    "openmp": "OMP_NUM_THREADS",
}


class ThreadPools:
    def __init__(self, on_main_thread: Callable[..., Any]) -> None:
        self._on_main_thread = on_main_thread
        # The values that we may replace. Any other was chosen by the user, and stays.
        self._ours = {name: os.environ.get(name) for name in VARIABLES}
        self._applied = dict(self._ours)
        self._host_count = self._count = os.cpu_count() or 1
        self._libraries: list[Any] = []
        self._modules_at_scan = 0
        self._scan()
        for name in ("cpu_count", "process_cpu_count"):
            if hasattr(os, name):
                setattr(os, name, functools.wraps(getattr(os, name))(lambda: self._count))
                getattr(os, name).__module__ = "os"  # So that pickle finds it by name.

    def resize(self, count: int, chosen: Collection[str]) -> None:
        """Use `count` threads (0: one per core), except where `chosen` names the variable."""
        self._count = count or self._host_count
        self._ours = {
            name: str(self._count)
            for name, value in self._ours.items()
            if name not in chosen and os.environ.get(name) == value
        }
        environment.update(self._ours)
        wanted = {name: os.environ.get(name) for name in VARIABLES}
        if wanted != self._applied:
            self._resize_loaded()
            self._applied = wanted

    def _size(self, variable: str) -> int:
        value = os.environ.get(variable, "")
        return (int(value) if value.isdecimal() else 0) or self._count

    def _resize_loaded(self) -> None:
        self._scan()
        for library in self._libraries:
            size = self._size(LIBRARIES.get(library.internal_api, "OMP_NUM_THREADS"))
            if library.user_api == "openmp":  # Its setting belongs to the calling thread.
                self._on_main_thread(library.set_num_threads, size)
            else:
                library.set_num_threads(size)
        if hasattr(sys.modules.get("pyarrow"), "set_cpu_count"):
            sys.modules["pyarrow"].set_cpu_count(self._size("OMP_NUM_THREADS"))

    def _scan(self) -> None:
        """Finding the loaded libraries takes milliseconds, so do it only after new imports."""
        if "numpy" not in sys.modules or len(sys.modules) == self._modules_at_scan:
            return
        try:
            from threadpoolctl import ThreadpoolController
        except ImportError:
            return
        self._libraries = ThreadpoolController().lib_controllers
        self._modules_at_scan = len(sys.modules)
