"""Keeps the output of a thread under the cell that gave it its work."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing import pool
from typing import Any


def follow_threads(shell: Any) -> None:
    """ipykernel holds the parent header in context variables, which threads do not inherit."""
    holders = (shell, shell.displayhook, shell.display_pub, sys.stdout, sys.stderr)
    found = (vars(holder).get("_parent_header") for holder in holders)
    variables = [variable for variable in found if isinstance(variable, ContextVar)]

    def owned(work: Callable[..., Any]) -> Callable[..., Any]:
        parents = [(variable, variable.get(None)) for variable in variables]

        def run(*args: Any, **kwargs: Any) -> Any:
            for variable, parent in parents:
                if parent:
                    variable.set(parent)
            return work(*args, **kwargs)

        return run

    _wrap_start(owned)
    # A pool's threads outlive the cell that started them, and then work for later cells.
    _wrap_submit(ThreadPoolExecutor, "submit", owned)
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        _wrap_submit(pool.ThreadPool, name, owned)


def _wrap_start(owned: Callable[..., Any]) -> None:
    stock_start = threading.Thread.start

    @functools.wraps(stock_start)
    def start(self: Any) -> None:
        work = owned(self.run)

        def run() -> None:
            vars(self).pop("run", None)  # Or the thread would stay in a reference cycle.
            work()

        if self.ident is None:
            self.run = run
        stock_start(self)

    threading.Thread.start = start  # type: ignore[method-assign]


def _wrap_submit(owner: type, name: str, owned: Callable[..., Any]) -> None:
    stock_submit = getattr(owner, name)

    @functools.wraps(stock_submit)
    def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass may send the function to another process, where a closure cannot go.
        if args and type(self) is owner:
            args = (owned(args[0]), *args[1:])
        return stock_submit(self, *args, **kwargs)

    setattr(owner, name, submit)
