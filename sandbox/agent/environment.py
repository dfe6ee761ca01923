"""Changes environment variables in a Python that has already read them."""

from __future__ import annotations

import contextlib
import locale
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from typing import Any

# The launcher also runs as a plain local kernel.
IN_SANDBOX = __file__.startswith("/.cellgate/")


def checked(env: Any) -> dict[str, str]:
    """Return env if every entry can be set; raise ValueError otherwise."""
    if not isinstance(env, dict):
        raise ValueError("env must be an object of strings")
    for name, value in env.items():
        if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
            raise ValueError(f"env cannot hold {name!r}: give a name without '=' and a string")
        os.fsencode(name + value)
    return env


def update(env: Mapping[str, str | None]) -> None:
    """Set each variable, or remove it for None, and pass the change on to what depends on it."""
    for name, value in env.items():
        before = os.environ.get(name)
        if value == before:
            continue
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
        _take_effect(name, before or "", value or "")


@contextlib.contextmanager
def temporarily(env: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in env}
    try:
        update(env)
        yield
    finally:
        update(before)


def _take_effect(name: str, before: str, value: str) -> None:
    if name == "TZ":
        time.tzset()
    elif name == "PYTHONPATH":
        for entry in _entries(before):
            with contextlib.suppress(ValueError):
                sys.path.remove(entry)
        sys.path[:0] = _entries(value)
    elif name in ("TMPDIR", "TEMP", "TMP"):
        tempfile.tempdir = None
    elif name in ("LANG", "LC_ALL", "LC_CTYPE"):
        # As at start-up, a locale that the image lacks changes nothing.
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "")
    elif name == "PYTHONDONTWRITEBYTECODE":
        sys.dont_write_bytecode = bool(value)
    elif name == "MPLBACKEND" and value and "matplotlib" in sys.modules:
        with contextlib.suppress(ImportError, ValueError):
            sys.modules["matplotlib"].use(value)


def _entries(search_path: str) -> list[str]:
    return [os.path.abspath(entry) for entry in search_path.split(os.pathsep) if entry]
