"""One connection of ZeroMQ's wire protocol (ZMTP 3.0 with the NULL mechanism, RFC 23).

A signal handler may raise between any two bytecodes, and a torn message would spoil the connection.
So bytes move between the socket and a buffer in one chain of C iterators, with no Python between.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from typing import Any

# Below the size for which malloc maps memory, which would cost two more system calls.
READ_BYTES = 64 * 1024
_MORE, _LONG, _COMMAND = 1, 2, 4
_GREETING = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL".ljust(64, b"\0")
_MECHANISM = slice(12, 32)
_READY = b"\x05READY"
_SEND_FLAGS = (int(socket.MSG_NOSIGNAL),)


def encode(frames: Sequence[Any]) -> bytes:
    parts: list[bytes] = []
    left = len(frames)
    for frame in map(bytes, frames):
        left -= 1
        flags, size = _MORE if left else 0, len(frame)
        if size < 256:
            parts += bytes((flags, size)), frame
        else:
            parts += ((flags | _LONG) << 64 | size).to_bytes(9, "big"), frame
    return b"".join(parts)


def _properties(data: bytes) -> dict[bytes, bytes]:
    found = {}
    while data:
        name, data = data[1 : 1 + data[0]], data[1 + data[0] :]
        end = 4 + int.from_bytes(data[:4], "big")
        found[name.lower()], data = data[4:end], data[end:]
    return found


class Peer:
    """One thread may read while another writes. Neither ever waits."""

    def __init__(self, connection: socket.socket, own_type: bytes) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._received = bytearray()
        self.identity = b""  # Empty until the handshake is over.
        self.topics: tuple[bytes, ...] = ()
        self.ended = False  # Nothing more will come.
        self.deaf = False  # Nothing more can be sent.
        ready = _READY + b"\x0bSocket-Type" + len(own_type).to_bytes(4, "big") + own_type
        self.unsent = bytearray(_GREETING + bytes((_COMMAND, len(ready))) + ready)

    def __del__(self) -> None:
        # Not earlier, or a loop that still watches this number would take it for another file.
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_receiving(self) -> bool:
        """Whether a part of a message is here, and the rest can still come."""
        return bool(self._received) and not self.ended

    def write(self) -> None:
        """Send as much of `unsent` as the socket takes."""
        try:
            counts = map(self._socket.send, (self.unsent,), _SEND_FLAGS)
            any(map(self.unsent.__delitem__, map(slice, counts)))
        except BlockingIOError:
            pass
        except ConnectionError:
            self.deaf = True
            self.unsent.clear()

    def read(self) -> None:
        before = len(self._received)
        try:
            any(map(self._received.extend, map(self._socket.recv, (READ_BYTES,))))
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        if len(self._received) == before:
            self.ended = True
        elif not self.identity:
            self._shake_hands()

    def take(self) -> list[bytes] | None:
        """The next message, if all of it has been read."""
        while self.identity and (places := self._locate(0)):
            is_command = self._received[0] & _COMMAND
            frames = [bytes(self._received[place]) for place in places]
            del self._received[: places[-1].stop]
            if not is_command:
                return frames
        return None

    def _locate(self, at: int) -> list[slice] | None:
        data, places = self._received, []
        while at < len(data):
            flags = data[at]
            start = at + (9 if flags & _LONG else 2)
            at = start + int.from_bytes(data[at + 1 : start], "big")
            if at > len(data):
                break
            places.append(slice(start, at))
            if not flags & _MORE:
                return places
        return None

    def _shake_hands(self) -> None:
        if not (places := self._locate(len(_GREETING))):
            return
        command = bytes(self._received[places[0]])
        if self._received[_MECHANISM] != _GREETING[_MECHANISM] or not command.startswith(_READY):
            self.ended = True
            return
        del self._received[: places[-1].stop]
        named = _properties(command[len(_READY) :]).get(b"identity")
        self.identity = named or b"\0" + os.urandom(8)
