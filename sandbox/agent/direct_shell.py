"""Lets the main thread use the shell socket itself until something needs ipykernel's router.

ipykernel 7 passes every request and reply through a thread that routes them among subshells: two
hand-offs per cell. Most sessions never make a subshell. The first one, or a GUI event loop, hands
the socket back to that thread for good, even while the main thread is busy.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import zmq
from jupyter_client.session import DELIM

from .frames import Outgoing

_POLLIN = int(zmq.POLLIN)


class DirectShell:
    """Create before the kernel starts, and call start() right after."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._stream = kernel.shell_stream
        self._socket = self._stream.socket
        self._router = kernel.shell_channel_thread
        self._loop = asyncio.get_event_loop()
        self._lock = threading.RLock()
        self._direct = True
        self._reply: Outgoing | None = None
        self._tasks: set[asyncio.Future[Any]] = set()
        detached: Future[None] = Future()
        self._router.io_loop.add_callback(self._detach, detached)
        detached.result()
        # Kernel.start() must not set the router reading.
        self._stream.on_recv = lambda *_args, **_kwargs: None
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def start(self) -> None:
        del self._stream.on_recv
        manager = self._router.manager
        self._dispatch = manager._shell_channel_to_main.to_stream._recv_callback
        self._to_router = manager.get_subshell_to_shell_channel_socket(None)
        stock_socket_for = manager.get_subshell_to_shell_channel_socket
        manager.get_subshell_to_shell_channel_socket = lambda subshell: (
            self if subshell is None else stock_socket_for(subshell)
        )
        self._fd = self._socket.FD
        self._loop.add_reader(self._fd, self.receive)
        self._loop.call_soon(self.receive)

    def receive(self) -> None:
        """Queue every request that has arrived. Main thread only."""
        with self._lock:
            self.send_reply()
            while self._direct and self._socket.getsockopt(zmq.EVENTS) & _POLLIN:
                frames = [self._socket.recv(copy=False)]
                while frames[-1].more:
                    frames.append(self._socket.recv(copy=False))
                if self._names_subshell(frames):
                    self._router.io_loop.add_callback(
                        self._kernel.shell_channel_thread_main, frames
                    )
                    self.hand_back()
                else:
                    self._queue(frames)

    def send_multipart(self, frames: Sequence[Any], **kwargs: Any) -> None:
        """Take a reply of the main shell. It goes out with the idle status that follows."""
        with self._lock:
            if not self._direct:
                self._to_router.send_multipart(frames, **kwargs)
                return
            # A send can swallow the socket's signal of a new request.
            self._loop.call_soon(self.receive)
            self.send_reply()
            self._reply = Outgoing(frames)
            if b'"execute_reply"' not in frames[frames.index(DELIM) + 2]:
                self.send_reply()

    def send_reply(self) -> None:
        with self._lock:
            if self._reply is not None:
                self._reply.send(self._socket)  # A ROUTER socket is never full.
                self._reply = None

    def abort_queued(self) -> bool:
        """Abort the cells received so far. Return False if that is the router's job by now."""
        with self._lock:
            if self._direct:
                self._kernel._aborting = True
                self._queue([zmq.Frame(b"stop aborting")])
            return self._direct

    def hand_back(self) -> None:
        with self._lock:
            if self._direct:
                self.send_reply()
                self._direct = False
                # A busy main loop does not poll, and a free one runs this before it polls twice.
                self._loop.call_soon_threadsafe(self._loop.remove_reader, self._fd)
                self._router.io_loop.add_callback(self._attach)

    def _queue(self, frames: list[Any]) -> None:
        task = self._loop.create_task(self._dispatch(frames))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _names_subshell(self, frames: list[Any]) -> bool:
        session = self._kernel.session
        # What is malformed goes on to the dispatcher, which logs it.
        with contextlib.suppress(ValueError, IndexError, AttributeError):
            header = session.feed_identities(frames, copy=False)[1][1].bytes
            return (
                b"subshell_id" in header and session.unpack(header).get("subshell_id") is not None
            )
        return False

    def _detach(self, done: Future[None]) -> None:
        self._router.io_loop.remove_handler(self._socket)
        done.set_result(None)

    def _attach(self) -> None:
        self._stream._init_io_state()
        self._stream.on_recv(self._kernel.shell_channel_thread_main, copy=False)

    def _leave_to_parent(self) -> None:
        self._lock = threading.RLock()
        self._direct = False
        self._reply = None
