"""Does before the checkpoint what every session would otherwise do for itself."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import sys
from typing import Any

from . import deferred


def load(modules: str) -> None:
    """Import each module of a comma-separated list. One that ends in ? may be missing."""
    hidden, can_hide = deferred.Deferred(), False
    for entry in filter(None, map(str.strip, modules.split(","))):
        name = entry.rstrip("?")
        package = name.partition(".")[0]
        is_deferred = package in deferred.PACKAGES
        # Any other package that is loaded with or after them may hold on to them.
        can_hide = is_deferred and (can_hide or "matplotlib" not in sys.modules)
        try:
            if name == entry or importlib.util.find_spec(package):
                with hidden.importing() if is_deferred else contextlib.nullcontext():
                    importlib.import_module(name)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise ImportError(f"cannot preload {name!r} ({cause})") from error
    if can_hide:
        hidden.hide()


def warm(shell: Any) -> None:
    """Run the code behind a first result, traceback and table, so that its imports are done."""
    # A failure here only leaves the work to the first cell that needs it.
    with contextlib.suppress(Exception):
        shell.transform_cell("1 + 1")
        shell.display_formatter.format(2)
        try:
            shell.compile.ast_parse("(")
        except SyntaxError:
            shell.InteractiveTB.structured_traceback(*sys.exc_info())
        if "pandas" in sys.modules:
            table = sys.modules["pandas"].DataFrame({"a": [1], "b": [0.5], "c": ["x"]})
            shell.display_formatter.format(table)


def settle() -> None:
    """Give back free memory, and spare the collector from ever walking what booting made."""
    gc.collect()
    gc.freeze()
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
