"""Lets the main thread read the shell socket itself until something needs ipykernel's router.

ipykernel 7 passes every request and reply through a thread that routes them among subshells: two
hand-offs per cell. Most sessions never make a subshell. The first one, or a GUI event loop, hands
the reading back to that thread for good, even while the main thread is busy.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import threading
import time
from collections.abc import Sequence
from typing import Any

import zmq
from jupyter_client.session import DELIM

from . import zmtp
from .endpoint import Endpoint

# Requests that overflow the socket are still on their way when a cell fails, and must be aborted
# too. The error waits for them until this long a silence, and at most that long in all.
SILENCE_MS = 250
STRAGGLERS_S = 10
# The turns of the event loop that it takes to start a request's two tasks, and to end them.
TURNS_OF_A_REQUEST = 4


class DirectShell:
    """Create once the kernel has started. ipykernel's own socket stays unbound."""

    def __init__(self, kernel: Any, endpoint: Endpoint) -> None:
        self._kernel = kernel
        self._endpoint = endpoint
        self._router = kernel.shell_channel_thread.io_loop
        self._main = self._reader = asyncio.get_event_loop()
        self._lock = threading.RLock()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._forked = False
        self._blind_turns = 0
        manager = kernel.shell_channel_thread.manager
        self._dispatch = manager._shell_channel_to_main.to_stream._recv_callback
        stock_socket_for = manager.get_subshell_to_shell_channel_socket
        manager.get_subshell_to_shell_channel_socket = lambda subshell: (
            self if subshell is None else stock_socket_for(subshell)
        )
        kernel.shell_stream.send_multipart = self._send_now
        self._spare_polls(vars(self._main)["_selector"])
        os.register_at_fork(after_in_child=self._leave_to_parent)
        endpoint.serve(kernel.iopub_thread.loop, self._admit)

    def send_multipart(self, frames: Sequence[Any], **_kwargs: Any) -> None:
        """Take a reply of the main shell. A cell's goes out with the idle status that follows."""
        self._queue_reply(frames)
        if b'"execute_reply"' not in frames[frames.index(DELIM) + 2]:
            self.send_replies()

    def send_replies(self) -> None:
        self._endpoint.flush()

    def receive_all(self) -> None:
        """Queue every request that has begun to arrive. Main thread only."""
        deadline = time.monotonic() + STRAGGLERS_S
        for peer in self._endpoint.peers:
            poll, patience_ms = select.poll(), 0
            poll.register(peer, select.POLLIN)
            while time.monotonic() < deadline:
                patience_ms = SILENCE_MS if peer.is_receiving else patience_ms
                if not poll.poll(patience_ms) or not self._receive(peer, self._main):
                    break

    def abort_queued(self) -> bool:
        """Abort the cells received so far. Return False if that is the router's job by now."""
        with self._lock:
            if self._reader is self._main:
                self._kernel._aborting = True
                self._queue([zmq.Frame(b"stop aborting")])
            return self._reader is self._main

    def hand_back(self) -> None:
        with self._lock:
            if self._reader is self._main:
                self._reader = self._router.asyncio_loop
                for peer in self._endpoint.peers:
                    self._admit(peer)

    def _send_now(self, frames: Sequence[Any], **_kwargs: Any) -> None:
        self._queue_reply(frames)
        self.send_replies()

    def _queue_reply(self, frames: Sequence[Any]) -> None:
        # A new connection takes its identity over from an old one.
        for peer in reversed(self._endpoint.peers):
            if peer.identity == bytes(frames[0]):
                self._endpoint.queue(peer, zmtp.encode(frames[1:]))
                return

    def _admit(self, peer: zmtp.Peer) -> None:
        with self._lock:
            loop = self._reader
            loop.call_soon_threadsafe(loop.add_reader, peer, self._on_readable, peer, loop)
            # Requests may have come with the handshake.
            loop.call_soon_threadsafe(self._on_readable, peer, loop)

    def _on_readable(self, peer: zmtp.Peer, loop: asyncio.AbstractEventLoop) -> None:
        # A child shares the kernel's epoll set, and must leave it as it is.
        if not self._forked and not self._receive(peer, loop):
            loop.remove_reader(peer)

    def _receive(self, peer: zmtp.Peer, loop: asyncio.AbstractEventLoop) -> bool:
        """Return whether that loop is to go on reading the peer."""
        with self._lock:
            if loop is not self._reader:
                return False
            peer.read()
            while message := peer.take():
                self._route([peer.identity, *message])
            if peer.ended:
                self._endpoint.remove(peer)
            return not peer.ended

    def _route(self, message: list[bytes]) -> None:
        if self._names_subshell(message):
            self.hand_back()
        frames = [zmq.Frame(part, copy=True) for part in message]
        if self._reader is self._main:
            self._queue(frames)
        else:
            self._router.add_callback(self._kernel.shell_channel_thread_main, frames)

    def _queue(self, frames: list[Any]) -> None:
        task = self._main.create_task(self._dispatch(frames))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._blind_turns = TURNS_OF_A_REQUEST

    def _names_subshell(self, message: list[bytes]) -> bool:
        # What is malformed goes on to the dispatcher, which logs it.
        with contextlib.suppress(ValueError, IndexError, AttributeError):
            header = message[message.index(DELIM) + 2]
            unpack = self._kernel.session.unpack
            return b"subshell_id" in header and unpack(header).get("subshell_id") is not None
        return False

    def _spare_polls(self, selector: Any) -> None:
        """The loop polls at each turn, even if it has just done so and has work waiting."""
        stock_select = selector.select

        def select_unless_blind(timeout: float | None = None) -> Any:
            if timeout == 0 and self._blind_turns > 0:
                self._blind_turns -= 1
                return []
            return stock_select(timeout)

        selector.select = select_unless_blind

    def _leave_to_parent(self) -> None:
        self._lock = threading.RLock()
        self._forked = True
