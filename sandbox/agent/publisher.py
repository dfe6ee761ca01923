"""The iopub socket: never drops, slows the writer instead, and sends from the calling thread."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import zmq
from ipykernel.iostream import IOPubThread

from .frames import Outgoing

# Messages that libzmq holds. Few, because an interrupt's traceback queues behind them.
HIGH_WATER_MARK = 64
# A writer that waits for room looks again after this long, should it have missed its wake-up.
RETRY_S = 0.02
# A request causes only a few of these, and the control thread must not wait to publish them.
NEVER_WAIT = (b".status", b".error", b".execute_input", b".debug_event", b".shutdown")
_POLLIN = int(zmq.POLLIN)


def refuse_to_drop(socket: Any) -> None:
    """Make a send to a full subscriber fail with EAGAIN. Call this before binding."""
    socket.sndhwm = HIGH_WATER_MARK
    socket.setsockopt(zmq.XPUB_NODROP, 1)


class Publisher(IOPubThread):
    """Any thread may use the socket under the lock. The IOPub thread serves what nobody awaits."""

    def __init__(self, socket: Any, pipe: bool = False, **kwargs: Any) -> None:
        self.backlog: deque[Outgoing] = deque()
        # Set in a forked child, whose messages go to the kernel process instead.
        self.forward: Callable[[Sequence[Any]], None] | None = None
        self._lock = threading.RLock()
        self._sending = False
        # The thread whose next message only joins the queue, to go out with what follows it.
        self.gathering: int | None = None
        self._room = threading.Lock()
        self._greets = socket.type == zmq.XPUB and bool(kwargs.get("session"))
        self._signal_fd = socket.FD
        super().__init__(socket, pipe=False, **kwargs)
        self.loop = self.io_loop.asyncio_loop  # type: ignore[attr-defined]
        self.loop.add_reader(self._signal_fd, self._serve_socket)
        self.loop.call_soon(self._serve_socket)
        os.register_at_fork(after_in_child=self.backlog.clear)

    def _setup_xpub_listener(self) -> None:
        """Subscriptions are read in _serve_socket, under the lock."""

    async def _run_event_pipe_gc(self) -> None:
        """schedule() opens no pipes, so nothing has to wake up to collect them."""

    def schedule(self, f: Callable[[], Any]) -> None:
        if self.forward is None and self.thread.is_alive():
            self.io_loop.add_callback(f)
        else:
            f()

    def send_multipart(self, frames: Sequence[Any], *_args: Any, **_kwargs: Any) -> None:
        if self.backlog and not bytes(frames[0]).endswith(NEVER_WAIT):
            self.wait_for_room()
        self.publish(frames)

    def publish(self, frames: Sequence[Any]) -> None:
        """Send or queue a message without waiting. Callers bound the queue by wait_for_room()."""
        if self.forward is not None:
            self.forward(frames)
            return
        self.backlog.append(Outgoing(frames))
        if self.gathering == threading.get_ident():
            self.gathering = None
        else:
            self._send_backlog()

    def send_gathered(self) -> None:
        self.gathering = None
        if self.backlog:
            self._send_backlog()

    def wait_for_room(self) -> None:
        """Wait, open to interrupts, until libzmq has taken every queued message."""
        on_own_thread = threading.current_thread() is self.thread
        while self._send_backlog():
            if on_own_thread:
                select.select([self._signal_fd], [], [], RETRY_S)
            else:
                self._room.acquire(timeout=RETRY_S)
            self._serve_socket()

    def greet_subscribers(self) -> None:
        """A send can swallow the socket's signal of a new subscriber, so look now and then."""
        if self._greets and self.forward is None:
            self._serve_socket()

    def close(self) -> None:
        if self.forward is None:
            with self._lock:
                super().close()

    def _send_backlog(self) -> bool:
        """Return whether messages are left because the socket is full."""
        with self._lock:
            # A signal handler or finalizer that prints comes back in here. The outer call sends.
            if self._sending:
                return False
            if self.closed:
                self.backlog.clear()
            try:
                self._sending = True
                while self.backlog:
                    if not self.backlog[0].send(self.socket):
                        return True
                    self.backlog.popleft()
            finally:
                self._sending = False
            if self._room.locked():
                self._room.release()
            return False

    def _serve_socket(self) -> None:
        with self._lock:
            if self.closed or self._sending:
                return
            with contextlib.suppress(zmq.ContextTerminated):
                while self.socket.getsockopt(zmq.EVENTS) & _POLLIN:
                    self._greet(self.socket.recv())
                self._send_backlog()

    def _greet(self, event: bytes) -> None:
        if self._greets and event.startswith(b"\x01"):
            topic = event[1:]
            content = {"subscription": topic.decode(errors="replace")}
            message = self.session.msg("iopub_welcome", content)
            self.backlog.append(Outgoing(self.session.serialize(message, topic or None)))
