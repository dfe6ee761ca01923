"""jupyter_client's Session, able to change its identity and to serialize any text."""

from __future__ import annotations

import json
import math
import os
import re
from typing import Any

from jupyter_client import jsonutil
from jupyter_client import session as stock

_SURROGATE = re.compile("[\ud800-\udfff]")
_convert = getattr(jsonutil, "json_default", None) or jsonutil.date_default


def _strict(value: Any) -> Any:
    """The value in the types of JSON. As in a browser, a number that is not finite becomes null."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {_key(key): _strict(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_strict(item) for item in value]
    try:
        return _strict(_convert(value))
    except TypeError:
        return _strict(jsonutil.json_clean(value))


def _key(key: Any) -> Any:
    return key if key is None or isinstance(key, (str, int)) else str(key)


class Session(stock.Session):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        encoder = json.JSONEncoder(default=_convert, ensure_ascii=False, allow_nan=False)
        self._encode = encoder.encode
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
            text = self._encode(_strict(value))
        try:
            return text.encode()
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", text).encode()
