"""Tells whether the user's code has work going on outside any cell."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import warnings
from concurrent.futures import thread as executor
from types import FrameType
from typing import Any

import ipykernel

KERNEL_CODE = (os.path.dirname(ipykernel.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_IDLE_WORKER = executor._worker.__code__


class Activity:
    def __init__(self) -> None:
        self._booted_with = set(threading.enumerate())
        # This makes the loop, with a warning that PYTHONWARNINGS may turn into an error.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self._main_loop = asyncio.get_event_loop()

    def working(self) -> bool:
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if thread in self._booted_with:
                continue
            if type(thread).__name__ == "SubshellThread":
                if _loop_has_work(vars(thread)["io_loop"].asyncio_loop):
                    return True
            elif _thread_has_work(thread, frames.get(thread.ident or 0)):
                return True
        return _loop_has_work(self._main_loop)


def _thread_has_work(thread: threading.Thread, frame: FrameType | None) -> bool:
    if frame is None or getattr(thread, "is_pydev_daemon_thread", False):
        return False
    if type(thread).__name__ == "TMonitor":  # tqdm's, which outlives every progress bar.
        return False
    if frame.f_code is _IDLE_WORKER:
        local = frame.f_locals
        return local.get("work_item") is not None or not local["work_queue"].empty()
    return True


def _loop_has_work(loop: Any) -> bool:
    for task in asyncio.all_tasks(loop):
        code = getattr(task.get_coro(), "cr_code", None)
        if code is None or not code.co_filename.startswith(KERNEL_CODE):
            return True
    return any(not timer.cancelled() for timer in list(getattr(loop, "_scheduled", ())))
