"""sys.stdout and sys.stderr: messages of bounded size, flushed without a thread hand-off."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ipykernel import iostream

from .publisher import Publisher

# A character takes at most six bytes in JSON, so a message stays under 256 KiB.
MESSAGE_CHARS = 40 * 1024
# What IPython may keep of one stream of one cell, for %notebook.
RECORDED_CHARS = 64 * 1024

Header = dict[str, Any]


class OutStream(iostream.OutStream):
    """Named as its base, since libraries recognise a notebook by that name."""

    def __init__(self, session: Any, pub_thread: Publisher, name: str, **kwargs: Any) -> None:
        self._parent_header: ContextVar[Header] = ContextVar("parent_header")
        # The request that owns output which has no context: descriptors, foreign threads.
        self.running: Header = {}
        self._publisher = pub_thread
        self._timer_set = False
        self._reset()
        super().__init__(session, pub_thread, name, **{**kwargs, "watchfd": False})
        self._fd = 1 if name == "stdout" else 2
        # ipykernel sends its own log here.
        self._original_stdstream_copy = os.dup(self._fd)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._pieces: list[str] = []
        self._size = 0
        self._owner: Header = {}

    @property
    def parent_header(self) -> Header:
        return self._parent_header.get(None) or self.running

    @parent_header.setter
    def parent_header(self, header: Header) -> None:
        self._parent_header.set(header)
        if header.get("msg_type") in ("execute_request", "comm_msg"):
            self.running = header

    def fileno(self) -> int:
        """The captured descriptor, so that `subprocess.run(stdout=sys.stdout)` reaches the cell."""
        return self._fd

    def write(self, string: str) -> int:
        if not isinstance(string, str):
            raise TypeError(f"write() argument must be str, not {type(string)}")
        if self.pub_thread is None:
            raise ValueError("I/O operation on closed file")
        owner = self.parent_header
        for start in range(0, len(string), MESSAGE_CHARS):
            self._publisher.wait_for_room()
            self._append(string[start : start + MESSAGE_CHARS], owner)
        return len(string)

    def write_captured(self, text: str) -> None:
        """Add text that was written to the descriptor. Never waits."""
        for start in range(0, len(text), MESSAGE_CHARS):
            self._append(text[start : start + MESSAGE_CHARS], self.running)

    def flush(self) -> None:
        with self._publisher.lock:
            if not self._pieces:
                return
            pieces, self._pieces, self._size = self._pieces, [], 0
            content = {"name": self.name, "text": "".join(pieces)}
            message = self.session.msg("stream", content, parent=self._owner)
            for hook in getattr(self, "_hooks", ()):
                message = hook(message)
                if message is None:
                    return
            self._publisher.publish(self.session.serialize(message, self.topic))

    def _append(self, text: str, owner: Header) -> None:
        with self._publisher.lock:
            if owner is not self._owner or self._size + len(text) > MESSAGE_CHARS:
                self.flush()
                self._owner = owner
            self._pieces.append(text)
            self._size += len(text)
        if self._publisher.forward is not None:
            self.flush()  # A forked child has no timer, and may be killed at any moment.
        elif not self._timer_set:
            self._set_timer()

    def _set_timer(self) -> None:
        loop = self._publisher.loop
        try:
            self._timer_set = True
            loop.call_soon_threadsafe(loop.call_later, self.flush_interval, self._on_timer)
        except RuntimeError:  # The loop is closed: the process is ending.
            self._timer_set = False
        except BaseException:
            self._timer_set = False
            raise

    def _on_timer(self) -> None:
        self._timer_set = False
        self.flush()


def bound_recorded_output(shell: Any) -> None:
    """IPython 9 keeps a copy of all that a cell prints. Let it keep only the beginning."""
    record = getattr(shell, "_tee", None)
    if record is None:
        return

    @contextlib.contextmanager
    def record_beginning(channel: str) -> Iterator[None]:
        stream = getattr(sys, channel)
        plain = stream.write
        left = RECORDED_CHARS

        def write(text: Any) -> Any:
            nonlocal left
            if left >= 0 and isinstance(text, str):
                left -= len(text)
            return recording(text) if left >= 0 else plain(text)

        try:
            with record(channel=channel):
                recording, stream.write = stream.write, write
                yield
        finally:
            stream.write = plain

    shell._tee = record_beginning
