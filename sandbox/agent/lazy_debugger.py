"""Puts off importing debugpy until a client asks for the debugger."""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

_NAME = "ipykernel.debugger"


def install() -> None:
    """Stand in for ipykernel's debugger module. Call before the kernel is made."""
    if _NAME in sys.modules or importlib.util.find_spec("debugpy") is None:
        return
    stand_in = ModuleType(_NAME)
    vars(stand_in).update(Debugger=Debugger, _is_debugpy_available=True, __getattr__=_attribute)
    sys.modules[_NAME] = stand_in


def _real_module() -> ModuleType:
    if vars(sys.modules[_NAME]).get("Debugger") is Debugger:
        del sys.modules[_NAME]
    return importlib.import_module(_NAME)


def _attribute(name: str) -> Any:
    if name.startswith("__"):  # Tools that walk sys.modules ask for these.
        raise AttributeError(name)
    return getattr(_real_module(), name)


class Debugger:
    def __init__(self, *args: Any) -> None:
        self._args = args
        self._real: Any = None
        self._loaded = asyncio.Event()

    async def handle_stopped_event(self) -> None:
        await self._loaded.wait()
        await self._real.handle_stopped_event()

    async def process_request(self, message: dict[str, Any]) -> Any:
        if self._real is None:
            # JupyterLab sends debugInfo to every kernel, which must not change breakpoint().
            hook = sys.breakpointhook
            self._real = _real_module().Debugger(*self._args)
            sys.breakpointhook = hook
            self._loaded.set()
        return await self._real.process_request(message)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
