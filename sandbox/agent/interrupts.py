"""Lets an interrupt end a request, and nothing else.

ipykernel switches interrupts on before the block that catches them, and off after it. One that
lands in between ends the event loop, and the session's variables with it.
"""

from __future__ import annotations

import functools
import inspect
import signal
import threading
from collections.abc import Callable
from typing import Any

# It runs no code of the user's, and the gateway relies on its reply.
NEVER_INTERRUPTED = "kernel_info_request"


def ignore_for_now() -> None:
    """For the rest of the request. Main thread only."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


async def _run(handler: Callable[..., Any], *args: Any) -> None:
    before = signal.getsignal(signal.SIGINT)
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        result = handler(*args)
        if inspect.isawaitable(result):
            await result
    finally:
        # Not in a function: entering one is a place where the interrupt is raised.
        while True:
            try:
                signal.signal(signal.SIGINT, before)
                break
            except KeyboardInterrupt:
                pass


class Handlers(dict[str, Any]):
    """The kernel's shell handlers. Its own hooks around them must do nothing."""

    def get(self, kind: str, default: Any = None) -> Any:
        handler = super().get(kind, default)
        on_main_thread = threading.current_thread() is threading.main_thread()
        if handler is None or kind == NEVER_INTERRUPTED or not on_main_thread:
            return handler
        return functools.partial(_run, handler)
