"""The iopub socket: never drops, slows the writer instead, and sends from the calling thread."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any

from ipykernel.iostream import IOPubThread

from . import zmtp
from .endpoint import Endpoint

# A writer that waits for room looks again after this long, should another thread have made it.
RETRY_S = 0.02
LINGER_S = 1.0
# Code that holds the interpreter lock keeps a new subscriber waiting, and what it prints next goes
# out before that one is admitted. So many of those messages are kept for it.
KEPT_MESSAGES = 256
# A request causes only a few of these, and the control thread must not wait to publish them.
NEVER_WAIT = (b".status", b".error", b".execute_input", b".debug_event", b".shutdown")
_SUBSCRIBE = b"\x01"


class Publisher(IOPubThread):
    """ipykernel's own socket stays unbound. The IOPub thread serves what nobody awaits."""

    def __init__(self, endpoint: Endpoint, socket: Any, **kwargs: Any) -> None:
        self._endpoint = endpoint
        # Set in a forked child, whose messages go to the kernel process instead.
        self.forward: Callable[[Sequence[Any]], None] | None = None
        # The thread whose next message only joins the queue, to go out with what follows it.
        self.gathering: int | None = None
        # What no subscriber is known to have got, as topics and data.
        self._unheard: deque[tuple[bytes, bytes]] = deque(maxlen=KEPT_MESSAGES)
        self._greets = bool(kwargs.get("session"))
        super().__init__(socket, **{**kwargs, "pipe": False})
        self.loop = self.io_loop.asyncio_loop  # type: ignore[attr-defined]
        endpoint.serve(self.loop, self._admit)

    @property
    def lock(self) -> Any:
        """The streams use it too. With two locks, a signal handler that prints could deadlock."""
        return self._endpoint.lock

    def _setup_xpub_listener(self) -> None:
        """Subscriptions come through the endpoint."""

    async def _run_event_pipe_gc(self) -> None:
        """schedule() opens no pipes, so nothing has to wake up to collect them."""

    def schedule(self, f: Callable[[], Any]) -> None:
        if self.forward is None and self.thread.is_alive():
            self.io_loop.add_callback(f)
        else:
            f()

    def send_multipart(self, frames: Sequence[Any], *_args: Any, **_kwargs: Any) -> None:
        if not bytes(frames[0]).endswith(NEVER_WAIT):
            self.wait_for_room()
        self.publish(frames)

    def publish(self, frames: Sequence[Any]) -> None:
        """Send or queue a message without waiting. Callers bound the queue by wait_for_room()."""
        if self.forward is not None:
            self.forward(frames)
            return
        topic, data = bytes(frames[0]), zmtp.encode(frames)
        with self._endpoint.lock:
            self._unheard.append((topic, data))
            for peer in self._endpoint.peers:
                if topic.startswith(peer.topics):
                    self._endpoint.queue(peer, data)
            if self.gathering == get_ident():
                self.gathering = None
            else:
                self.flush()

    def send_gathered(self) -> None:
        self.gathering = None
        self.flush()

    def flush(self) -> bool:
        """Return whether messages are left because a socket is full."""
        with self._endpoint.lock:
            full = self._endpoint.flush()
            if self._unheard and not self._awaits_subscriber():
                self._unheard.clear()
            return full

    def wait_for_room(self) -> None:
        """Wait, open to interrupts, until the sockets have taken every queued message."""
        for peer in self._endpoint.peers:
            while peer.unsent and self.flush():
                self._endpoint.wait(RETRY_S)

    def close(self) -> None:
        if self.forward is not None:
            return
        deadline = time.monotonic() + LINGER_S
        while self._endpoint.flush() and time.monotonic() < deadline:
            self._endpoint.wait(RETRY_S)
        self._endpoint.close()
        super().close()

    def _awaits_subscriber(self) -> bool:
        listening = [peer.topics for peer in self._endpoint.peers if not peer.deaf]
        return not any(listening) and (bool(listening) or self._endpoint.has_newcomer())

    def _admit(self, peer: zmtp.Peer) -> None:
        self.loop.add_reader(peer, self._listen_to, peer)
        self._listen_to(peer)

    def _listen_to(self, peer: zmtp.Peer) -> None:
        peer.read()
        while message := peer.take():
            topic = message[0][1:]
            peer.topics = tuple(other for other in peer.topics if other != topic)
            if message[0].startswith(_SUBSCRIBE):
                self._subscribe(peer, topic)
        if peer.ended:
            self.loop.remove_reader(peer)
            self._endpoint.remove(peer)

    def _subscribe(self, peer: zmtp.Peer, topic: bytes) -> None:
        with self._endpoint.lock:
            self._greet(peer, topic)
            peer.topics += (topic,)
            for its_topic, data in self._unheard:
                if its_topic.startswith(topic):
                    self._endpoint.queue(peer, data)
            self._unheard.clear()
            self._endpoint.flush()

    def _greet(self, peer: zmtp.Peer, topic: bytes) -> None:
        if self._greets:
            content = {"subscription": topic.decode(errors="replace")}
            message = self.session.msg("iopub_welcome", content)
            self._endpoint.queue(peer, zmtp.encode(self.session.serialize(message, topic or None)))
