"""Gives a cell what `python FILE` gives a script."""

from __future__ import annotations

import ast
import asyncio
import atexit
import codecs
import contextlib
import io
import os
import sys
import threading
import tokenize
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from .patching import replaced


@contextlib.contextmanager
def running(shell: Any, script: dict[str, Any], code: str) -> Iterator[None]:
    """`script` is the execute request's field of that name, which the gateway has checked."""
    argv = list(script["argv"])
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(vars(sys), argv=argv))
        if argv[0] not in ("-c", "-"):
            stack.enter_context(_main_module(shell, argv[0], code, bool(script.get("final"))))
            stack.enter_context(_untransformed(shell, code))
            stack.enter_context(_outside_event_loop(shell))
            stack.enter_context(_standard_stream("stdout"))
            stack.enter_context(_standard_stream("stderr"))
            if script.get("final"):
                stack.enter_context(_shutdown())
        yield


def _main_module(shell: Any, name: str, code: str, final: bool) -> Any:
    path = os.path.abspath(os.path.basename(name))
    if not final:
        # Children of multiprocessing would otherwise run __file__, which is not this script.
        return replaced(shell.user_ns, __file__=path, __spec__=ModuleSpec("__main__", None))
    encoding = "utf-8"
    with contextlib.suppress(SyntaxError):
        encoding = tokenize.detect_encoding(io.BytesIO(code.encode()).readline)[0]
    with open(path, "w", encoding=encoding, errors="backslashreplace") as file:
        file.write(code)
    return replaced(shell.user_ns, __file__=path)


def _untransformed(shell: Any, code: str) -> Any:
    """IPython rewrites even valid Python: it empties the blank lines of a string, for one."""
    transform = shell.transform_cell

    def transform_cell(cell: str) -> Any:
        if cell == code:
            with contextlib.suppress(SyntaxError, ValueError):
                ast.parse(cell)
                return cell
        return transform(cell)

    return replaced(vars(shell), transform_cell=transform_cell)


def _outside_event_loop(shell: Any) -> Any:
    """Let the script run a loop of its own. ipykernel calls run_cell unless the cell awaits."""
    run = shell.run_cell

    def run_cell(*args: Any, **kwargs: Any) -> Any:
        kernel_loop = asyncio.events._get_running_loop()
        if kernel_loop is None:
            return run(*args, **kwargs)
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            try:
                asyncio.events._set_running_loop(None)
                asyncio.set_event_loop(loop)
                return run(*args, **kwargs)
            finally:
                asyncio.set_event_loop(kernel_loop)
                asyncio.events._set_running_loop(kernel_loop)

    return replaced(vars(shell), run_cell=run_cell)


class _Buffer(io.BufferedIOBase):
    """Takes bytes for a text stream, so that both stay in order."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def write(self, data: Any) -> int:
        content = bytes(data)
        self._stream.write(self._decoder.decode(content))
        return len(content)

    def flush(self) -> None:
        self._stream.flush()


@contextlib.contextmanager
def _standard_stream(name: str) -> Iterator[None]:
    """Add what a real stream has and ipykernel's lacks. Output is always UTF-8."""
    stream = getattr(sys, name)
    with (
        replaced(vars(sys), **{name: stream}),
        replaced(vars(stream), buffer=_Buffer(stream), reconfigure=lambda **_: None),
    ):
        try:
            yield
        finally:
            # The script may have put a stream of its own there, and closed it.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                getattr(sys, name).flush()
            stream.flush()


@contextlib.contextmanager
def _shutdown() -> Iterator[None]:
    """Wait for the script's threads and processes, and run its exit handlers."""
    kernel_threads = set(threading.enumerate())
    atexit._clear()  # The kernel's handlers would close its sockets before the reply.
    yield
    # These end the idle workers of concurrent.futures.
    for handler in reversed(vars(threading)["_threading_atexits"]):
        handler()
    while threads := [t for t in threading.enumerate() if not (t.daemon or t in kernel_threads)]:
        threads[0].join()
    if "multiprocessing" in sys.modules:
        for child in sys.modules["multiprocessing"].active_children():
            if not child.daemon:
                child.join()
    atexit._run_exitfuncs()
