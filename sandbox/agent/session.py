"""jupyter_client's Session, able to change its identity and to serialize any text."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from jupyter_client import jsonutil
from jupyter_client import session as stock

_SURROGATE = re.compile("[\ud800-\udfff]")


class Session(stock.Session):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._pack_leniently = self.pack
        default = getattr(jsonutil, "json_default", None) or jsonutil.date_default
        self._encode = json.JSONEncoder(default=default, ensure_ascii=False, allow_nan=False).encode
        self._request: tuple[Any, bytes] = ({}, b"{}")
        self.pack = self._pack
        # A forked child may publish: its messages go through the kernel process.
        self.check_pid = False
        self._note_pid()
        os.register_at_fork(after_in_child=self._note_pid)

    @property
    def msg_id(self) -> str:
        """As the stock one, less a system call."""
        self.message_count = number = self.message_count + 1
        return f"{self.session}_{self.pid}_{number}"

    def deserialize(self, *args: Any, **kwargs: Any) -> Any:
        message = super().deserialize(*args, **kwargs)
        # Every answer repeats this header as its parent.
        self._request = (message["header"], self._pack(message["header"]))
        return message

    def change_identity(self, key: bytes) -> None:
        if key != self.key:
            self.key = key
            self.digest_history.clear()
        self.session = stock.new_id()

    def sign_as_own(self, frames: list[bytes]) -> list[bytes]:
        """Give a serialized message this session's present id and signature."""
        at = frames.index(stock.DELIM) + 2
        frames[at] = self.pack({**self.unpack(frames[at]), "session": self.session})
        frames[at - 1] = self.sign(frames[at : at + 4])
        return frames

    def _note_pid(self) -> None:
        self.pid = os.getpid()

    def _pack(self, value: Any) -> bytes:
        header, packed = self._request
        if value is header:
            return packed
        if type(value) is dict and not value:
            return b"{}"
        try:
            text = self._encode(value)
        except (TypeError, ValueError):
            return bytes(self._pack_leniently(value))
        try:
            return text.encode()
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", text).encode()
