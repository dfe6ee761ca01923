"""Sends a multipart ZeroMQ message so that an exception from a signal handler cannot tear it.

pyzmq runs signal handlers between frames, and after a KeyboardInterrupt nobody knows which frames
left. Here libzmq is called from a chain of C iterators that also records the progress, so no
Python code runs in between. The interpreter lock stays held, which spares a hand-off per frame.
"""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable, Sequence
from itertools import repeat, takewhile
from typing import Any

import zmq

_LAST = int(zmq.DONTWAIT)
_MORE = _LAST | int(zmq.SNDMORE)
_succeeded = (-1).__ne__


def _find_zmq_send() -> Callable[..., int] | None:
    """Return zmq_send of the very libzmq that pyzmq is linked to, if ctypes can reach it."""
    try:
        import ctypes

        backend = sys.modules[zmq.backend.Socket.__module__]
        send = ctypes.PyDLL(backend.__file__, use_errno=True).zmq_send
    except (ImportError, OSError, AttributeError, KeyError):
        return None
    send.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int]
    return send


_zmq_send = _find_zmq_send()


class Outgoing:
    """One message and how much of it has been sent."""

    __slots__ = ("_frames", "_sent")

    def __init__(self, frames: Sequence[Any]) -> None:
        self._frames = list(map(bytes, frames))
        self._sent: list[int] = []

    def send(self, socket: Any) -> bool:
        """Send what is left without blocking; return False if the socket is full."""
        if _zmq_send is None:
            return self._send_with_pyzmq(socket)
        while rest := self._frames[len(self._sent) :]:
            flags = [_MORE] * (len(rest) - 1) + [_LAST]
            results = map(_zmq_send, repeat(socket.underlying), rest, map(len, rest), flags)
            self._sent.extend(takewhile(_succeeded, results))
            if len(self._sent) < len(self._frames):
                code = sys.modules["ctypes"].get_errno()
                if code == errno.EAGAIN:
                    return False
                if code != errno.EINTR:
                    raise zmq.ZMQError(code)
        return True

    def _send_with_pyzmq(self, socket: Any) -> bool:
        try:
            socket.send_multipart(self._frames, _LAST)
        except zmq.Again:
            return False
        return True
