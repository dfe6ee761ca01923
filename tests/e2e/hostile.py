"""Runs in a sandbox: a kernel that answers like a real one, until a cell tells it to misbehave.

As sitecustomize.py, it takes the real kernel's place. It speaks ZMTP on plain sockets, so that it
can send what libzmq never would. A cell is Python that runs with this file's names.
"""

import contextlib
import hashlib
import hmac
import json
import os
import select
import signal
import socket
import struct
import uuid

MORE, LONG, COMMAND = 1, 2, 4
CHANNELS = {"shell": b"ROUTER", "iopub": b"PUB", "stdin": b"ROUTER", "control": b"ROUTER"}
connection = json.load(open("/tmp/.cellgate/connection.json"))
peers = {}
request = {}


def frame(body, flags=0):
    return struct.pack(">BQ", flags | LONG, len(body)) + body


def message(kind, content, parent=None, key=None, **header):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "hostile"} | header
    parts = [header | {"version": "5.3"}, parent or request, {}, content]
    parts = [part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts]
    key = connection["key"] if key is None else key
    signature = hmac.new(key.encode(), b"".join(parts), hashlib.sha256).hexdigest()
    frames = [b"<IDS|MSG>", signature.encode(), *parts]
    return b"".join(frame(each, MORE) for each in frames[:-1]) + frame(frames[-1])


def send(data, channel="iopub"):
    peers[channel].sendall(data)


def text(words, **options):
    return message("stream", {"name": "stdout", "text": words}, **options)


def forever(data, channel="iopub"):
    while True:
        send(data, channel)


def stream():
    """The init's own way to the gateway."""
    return os.open("/proc/1/fd/1", os.O_WRONLY)


def read(channel, size):
    data = peers[channel].recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise EOFError
    return data


def read_frame(channel):
    flags = read(channel, 1)[0]
    return flags, read(channel, int.from_bytes(read(channel, 8 if flags & LONG else 1), "big"))


def answer(channel):
    global request
    frames, flags = [], MORE
    while flags & MORE:
        flags, body = read_frame(channel)
        frames.append(body)
    if b"<IDS|MSG>" not in frames or channel == "stdin":
        return
    request, _, _, content = map(json.loads, frames[frames.index(b"<IDS|MSG>") + 2 :])
    send(message("status", {"execution_state": "busy"}))
    connection["key"] = content.get("key", connection["key"])
    exec(content.get("code", ""), globals())
    kind = request["msg_type"].replace("_request", "_reply")
    send(message(kind, {"status": "ok", "execution_count": 1}), channel)
    send(message("status", {"execution_state": "idle"}))


def listen(channel):
    port = connection[f"{channel}_port"]
    return socket.create_server(f"{connection['ip']}-{port}", family=socket.AF_UNIX)


def greet(channel, listener):
    peers[channel] = listener.accept()[0]
    kind = CHANNELS[channel]
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", len(kind)) + kind
    send(b"\xff" + bytes(8) + b"\x7f\3\0" + b"NULL".ljust(52, b"\0"), channel)
    send(frame(ready, COMMAND), channel)
    read(channel, 64)


signal.signal(signal.SIGINT, signal.SIG_IGN)
listeners = {channel: listen(channel) for channel in CHANNELS}
while True:
    for pair in listeners.items():
        greet(*pair)
    # A restored copy gets new connections.
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            readable = select.select(list(peers.values()), [], [])[0]
            for channel in [name for name in peers if peers[name] in readable]:
                answer(channel)
