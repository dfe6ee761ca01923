"""A listening ROUTER or XPUB socket that works on the thread which calls it.

libzmq hands each message to a thread of its own, for some 35 system calls in a small cell. In
gVisor those cost more than the cell does, so shell and iopub go without it.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import socket
import threading
from collections.abc import Callable

from .zmtp import Peer

# This much leaves even while C code holds the interpreter lock. A traceback queues behind it.
SEND_BUFFER_BYTES = 1024 * 1024
BACKLOG = 16
ACCEPT_RETRY_S = 0.1


def _listen(transport: str, ip: str, port: int) -> socket.socket:
    if transport == "tcp":
        listener = socket.create_server((ip, port), backlog=BACKLOG)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    path = f"{ip}-{port}"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(BACKLOG)
    return listener


class Endpoint:
    """Any thread may send. A background loop admits peers, and sends what did not fit at once."""

    def __init__(self, kind: bytes, transport: str, ip: str, port: int) -> None:
        self.peers: tuple[Peer, ...] = ()
        self._kind = kind
        self._listener = _listen(transport, ip, port)
        self._listener.setblocking(False)
        self.lock = threading.RLock()
        self._writing = False
        self._awaited: set[Peer] = set()
        self._greeting = 0
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def serve(self, loop: asyncio.AbstractEventLoop, admitted: Callable[[Peer], None]) -> None:
        """`admitted` is called on the loop, and must see to it that the peer is read."""
        self._loop, self._admitted = loop, admitted
        loop.call_soon_threadsafe(self._watch_listener)

    def has_newcomer(self) -> bool:
        """Whether someone has connected, and is not yet among the peers."""
        poll = select.poll()
        with contextlib.suppress(ValueError):  # It is closed.
            poll.register(self._listener, select.POLLIN)
        with self.lock:
            return bool(self._greeting or poll.poll(0))

    def remove(self, peer: Peer) -> None:
        with self.lock:
            self.peers = tuple(other for other in self.peers if other is not peer)

    def queue(self, peer: Peer, data: bytes) -> None:
        with self.lock:
            peer.unsent += data

    def flush(self) -> bool:
        """Return whether anything is left because a socket is full."""
        with self.lock:
            # A signal handler or finalizer that prints comes back in here. The outer call sends.
            if self._writing:
                return False
            try:
                self._writing = True
                for peer in self.peers:
                    if peer.unsent:
                        peer.write()
            finally:
                self._writing = False
            full = [peer for peer in self.peers if peer.unsent]
            for peer in full:
                if peer not in self._awaited and not self._loop.is_closed():
                    self._loop.call_soon_threadsafe(self._await_room, peer)
                    self._awaited.add(peer)
            return bool(full)

    def wait(self, limit_s: float) -> None:
        """Wait, open to interrupts, until a full socket has room."""
        poll = select.poll()
        for peer in self.peers:
            if peer.unsent:
                poll.register(peer, select.POLLOUT)
                poll.poll(limit_s * 1000)
                return

    def close(self) -> None:
        self._listener.close()
        self.peers = ()

    def _watch_listener(self) -> None:
        self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        with self.lock:
            try:
                connection, _address = self._listener.accept()
            except OSError:  # The user's code may have taken every descriptor.
                self._loop.remove_reader(self._listener)
                self._loop.call_later(ACCEPT_RETRY_S, self._watch_listener)
                return
            self._greeting += 1
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        peer = Peer(connection, self._kind)
        peer.write()
        self._loop.add_reader(peer, self._shake_hands, peer)

    def _shake_hands(self, peer: Peer) -> None:
        peer.read()
        if not peer.identity and not peer.ended:
            return
        self._loop.remove_reader(peer)
        with self.lock:
            self._greeting -= 1
            self.peers += (peer,) if peer.identity else ()
        if peer.identity:
            self._admitted(peer)

    def _await_room(self, peer: Peer) -> None:
        with self.lock:
            if peer.unsent:
                peer.write()
            if peer.unsent:
                self._loop.add_writer(peer, self._await_room, peer)
            else:
                self._awaited.discard(peer)
                self._loop.remove_writer(peer)

    def _leave_to_parent(self) -> None:
        self.lock = threading.RLock()
        self.peers = ()
