"""Records which variables and which paths of the workspace a boot depends on.

A session that sets one of those variables, or whose workspace has one of those paths, would have
booted differently. The gateway gives it a boot of its own instead of a copy of the template's.
"""

from __future__ import annotations

import contextlib
import os
import site
import sys
from collections.abc import Iterator
from importlib import machinery
from typing import Any

# The C library and its loader read these without calling getenv. A * ends a prefix.
LIBC_VARIABLES = ("LANG", "LANGUAGE", "LC_*", "LOCPATH", "GCONV_PATH", "TZDIR")
LOADER_VARIABLES = ("LD_*", "MALLOC_*", "GLIBC_TUNABLES")
# Python reads these before any of our code runs.
SITE_VARIABLES = ("HOME", "PYTHONUSERBASE")
# Adoption applies these to a running kernel.
APPLIED_LATER = (
    "TZ",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)

_WORKSPACE = os.getcwd()


def _native(name: str, returns_text: bool) -> Any:
    """Call a function of sandbox/preload/inputs.c, if that is loaded."""
    try:
        import ctypes

        function = ctypes.CDLL(None)[f"cellgate_{name}"]
    except (ImportError, OSError, AttributeError):
        return None
    function.restype = ctypes.c_char_p if returns_text else None
    return function()


def native_log(name: str) -> list[str] | None:
    """None if the log is missing or has overflowed."""
    text = _native(name, returns_text=True)
    return None if text is None else os.fsdecode(text).split("\n")[:-1]


def stop_native_logs() -> None:
    _native("stop_logging", returns_text=False)


def _caller() -> str:
    """The package of the code that uses os.environ."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "os", "collections.abc"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@contextlib.contextmanager
def variables_read() -> Iterator[set[str]]:
    """Collect what modules look up in os.environ. Seed code and this package do not count."""
    names: set[str] = set()
    before: Any = type(os.environ)

    class Environ(before):  # type: ignore[misc]
        def __getitem__(self, name: Any) -> Any:
            if _caller() not in ("__main__", __package__) and isinstance(name, (str, bytes)):
                names.add(os.fsdecode(name))
            return super().__getitem__(name)

        def __iter__(self) -> Any:
            # A package that goes through all of them looks for those with its own name in front.
            names.add(f"{_caller().upper()}_*")
            return super().__iter__()

    os.environ.__class__ = os.environb.__class__ = Environ
    try:
        yield names
    finally:
        os.environ.__class__ = os.environb.__class__ = before


class Recorder:
    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._stack = contextlib.ExitStack()
        self._variables = self._stack.enter_context(variables_read())
        sys.meta_path.insert(0, self)
        self._stack.callback(sys.meta_path.remove, self)

    def find_spec(self, name: str, path: Any = None, _target: Any = None) -> None:
        """Note the imports that a module in the workspace could have answered."""
        if path is None and name not in getattr(sys, "stdlib_module_names", ()):
            self._modules.add(name)

    def finish(self) -> dict[str, list[str]]:
        """Stop recording. Where the record is incomplete, it names everything."""
        self._stack.close()
        stop_native_logs()
        variables, paths = native_log("variables_read"), native_log("paths_missed")
        names = {*self._variables, *(["*"] if variables is None else variables)}
        names.update(LIBC_VARIABLES, LOADER_VARIABLES, SITE_VARIABLES)
        return {
            "variables": sorted(names.difference(APPLIED_LATER)),
            "paths": ["."] if paths is None else self._missing(paths),
        }

    def _missing(self, paths: list[str]) -> list[str]:
        endings = ["", *machinery.all_suffixes()]
        modules = [name + ending for name in self._modules for ending in endings]
        everything = {*paths, *modules, *sys.path, site.getusersitepackages()}
        resolved = {os.path.realpath(os.path.join(_WORKSPACE, path)) for path in everything}
        return sorted(
            os.path.relpath(path, _WORKSPACE)
            for path in resolved
            if path.startswith(_WORKSPACE + os.sep) and not os.path.lexists(path)
        )
