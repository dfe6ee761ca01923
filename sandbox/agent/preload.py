"""Does before the checkpoint what every session would otherwise do for itself."""

from __future__ import annotations

import importlib


def load(modules: str) -> None:
    """Import each module of a comma-separated list."""
    for name in filter(None, map(str.strip, modules.split(","))):
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise ImportError(f"cannot preload {name!r} ({cause})") from error
