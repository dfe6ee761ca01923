"""Output that does not pass through this process's sys.stdout: descriptors 1 and 2, and forks."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import marshal
import os
import select
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .publisher import Publisher
from .session import Session

# C code that holds the interpreter lock can write this much before it blocks for good.
PIPE_BYTES = 1024 * 1024
F_SETPIPE_SZ = 1031
RETRY_S = 0.005
# Forked children share one pipe, so they cut messages into pieces that are written atomically.
PIECE = struct.Struct("=IH??")  # sending thread, size, first, last
PIECE_BYTES = select.PIPE_BUF - PIECE.size


def _find_c_flush() -> Callable[[], Any]:
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        return partial(libc.fflush, ctypes.c_void_p.in_dll(libc, "stdout"))
    except (ImportError, OSError, ValueError):
        return lambda: None


class Capture:
    """Reads three pipes: on the IOPub thread as data comes, and once more when a cell ends."""

    def __init__(self, publisher: Publisher, session: Session, stdout: Any, stderr: Any) -> None:
        self._publisher = publisher
        self._session = session
        self._streams = (stdout, stderr)
        self._lock = threading.Lock()
        self._poll = select.poll()
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._flush_c = _find_c_flush()
        self._unparsed = b""
        self._unfinished: dict[int, bytearray] = {}
        # The write ends stay open here, so a reader never spins on end of file.
        for stream in self._streams:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            os.dup2(self._open_pipe(partial(self._on_text, stream, decoder)), stream.fileno())
        self._to_kernel = self._open_pipe(self._on_pieces)
        os.register_at_fork(after_in_child=self._become_child)

    def finish_cell(self) -> None:
        """Take in everything that was written up to now."""
        if self._publisher.forward is not None:
            return
        self._flush_c()
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.__stdout__.flush()  # type: ignore[union-attr]
        self._read()
        for stream in self._streams:  # The cell may have replaced sys.stdout.
            stream.flush()

    def _open_pipe(self, reader: Callable[[bytes], None]) -> int:
        read_fd, write_fd = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(write_fd, F_SETPIPE_SZ, PIPE_BYTES)
        self._readers[read_fd] = reader
        self._poll.register(read_fd, select.POLLIN)
        self._publisher.loop.call_soon_threadsafe(self._watch, read_fd)
        return write_fd

    def _watch(self, fd: int) -> None:
        self._publisher.loop.add_reader(fd, self._on_readable)

    def _on_readable(self) -> None:
        if not self._publisher.flush():
            self._read()
            return
        # The writers wait. This thread may not, since it also admits new peers.
        for fd in self._readers:
            if self._publisher.loop.remove_reader(fd):
                self._publisher.loop.call_later(RETRY_S, self._watch, fd)

    def _read(self) -> None:
        with self._lock:
            for fd, _events in self._poll.poll(0):
                self._readers[fd](os.read(fd, PIPE_BYTES))

    @staticmethod
    def _on_text(stream: Any, decoder: codecs.IncrementalDecoder, data: bytes) -> None:
        stream.write_captured(decoder.decode(data))

    def _on_pieces(self, data: bytes) -> None:
        data, self._unparsed = self._unparsed + data, b""
        at = 0
        while len(data) - at >= PIECE.size:
            sender, size, first, last = PIECE.unpack_from(data, at)
            end = at + PIECE.size + size
            if end > len(data):
                break
            if first:
                self._unfinished[sender] = bytearray()
            if sender in self._unfinished:
                self._unfinished[sender] += data[end - size : end]
                if last:
                    frames = marshal.loads(self._unfinished.pop(sender))
                    # The child may be older than the kernel's present key.
                    self._publisher.publish(self._session.sign_as_own(frames))
            at = end
        self._unparsed = data[at:]

    def _become_child(self) -> None:
        self._publisher.forward = self._send_to_kernel

    def _send_to_kernel(self, frames: Sequence[Any]) -> None:
        data = marshal.dumps(list(map(bytes, frames)))
        sender = threading.get_native_id()
        for start in range(0, len(data), PIECE_BYTES):
            piece = data[start : start + PIECE_BYTES]
            head = PIECE.pack(sender, len(piece), start == 0, start + PIECE_BYTES >= len(data))
            os.write(self._to_kernel, head + piece)
