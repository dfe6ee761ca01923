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
        self._lock = threading.RLock()
        self._writing = False
        self._awaited: set[Peer] = set()
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def serve(self, loop: asyncio.AbstractEventLoop, admitted: Callable[[Peer], None]) -> None:
        """`admitted` is called on the loop, and must see to it that the peer is read."""
        self._loop, self._admitted = loop, admitted
        loop.call_soon_threadsafe(loop.add_reader, self._listener, self._accept)

    def remove(self, peer: Peer) -> None:
        with self._lock:
            self.peers = tuple(other for other in self.peers if other is not peer)

    def queue(self, peer: Peer, data: bytes) -> None:
        with self._lock:
            peer.unsent += data

    def flush(self) -> bool:
        """Return whether anything is left because a socket is full."""
        with self._lock:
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

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            connection, _address = self._listener.accept()
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
            peer = Peer(connection, self._kind)
            peer.write()
            self._loop.add_reader(peer, self._shake_hands, peer)

    def _shake_hands(self, peer: Peer) -> None:
        peer.read()
        if peer.identity or peer.ended:
            self._loop.remove_reader(peer)
        if peer.identity:
            with self._lock:
                self.peers += (peer,)
            self._admitted(peer)

    def _await_room(self, peer: Peer) -> None:
        with self._lock:
            if peer.unsent:
                peer.write()
            if not peer.unsent:
                self._awaited.discard(peer)
                self._loop.remove_writer(peer)
            elif peer not in self._awaited:
                self._awaited.add(peer)
                self._loop.add_writer(peer, self._await_room, peer)

    def _leave_to_parent(self) -> None:
        self._lock = threading.RLock()
        self.peers = ()
