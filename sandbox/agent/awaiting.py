"""Interrupts a cell that uses top-level await.

ipykernel's own handler does not wake the event loop, and cannot stop code that never yields to it.
KeyboardInterrupt is safe only where IPython catches it: out of any task, it would end the loop.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import signal
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .activity import KERNEL_CODE

# A loop that has not cancelled the cell after this long is blocked by a task or a callback.
BLOCKED_S = 0.2
_LOOP_CODE = (*KERNEL_CODE, asyncio.__path__[0])


class _Interrupt:
    def __init__(self, cell: asyncio.Future[Any]) -> None:
        self._cell = cell
        self._thread = _thread.get_ident()
        self._requested_at: float | None = None

    def handle(self, _number: int, frame: FrameType | None) -> None:
        loop = self._cell.get_loop()
        callers = [each.f_code for each, _ in traceback.walk_stack(frame)]
        names = [code.co_name for code in callers]
        if asyncio.current_task(loop) is self._cell and "run_code" in names[1:]:
            raise KeyboardInterrupt
        if self._requested_at is None:
            self._requested_at = time.monotonic()
            loop.call_soon_threadsafe(self._cancel)
            with contextlib.suppress(RuntimeError):  # The session is at its limit of threads.
                _thread.start_new_thread(self._repeat_while_blocked, ())
        elif time.monotonic() - self._requested_at >= BLOCKED_S and "_run" in names:
            # What the loop called last. The kernel's own work is left to finish.
            work = callers[: names.index("_run")]
            if work and not work[-1].co_filename.startswith(_LOOP_CODE):
                raise asyncio.CancelledError

    def _cancel(self) -> None:
        self._requested_at = None
        self._cell.cancel()

    def _repeat_while_blocked(self) -> None:
        request = self._requested_at
        while True:
            time.sleep(BLOCKED_S)
            if request is None or self._requested_at != request or self._cell.done():
                return
            signal.pthread_kill(self._thread, signal.SIGINT)


@contextlib.contextmanager
def interruptible(cell: asyncio.Future[Any]) -> Iterator[None]:
    """Main thread only."""
    before = signal.signal(signal.SIGINT, _Interrupt(cell).handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
