"""The protocol library against jupyter_client's Session, Jupyter Server's framings and libzmq."""

import json
import os
import struct
import subprocess
import time

import pytest
import zmq
from harness import BUILD
from jupyter_client.connect import write_connection_file
from jupyter_client.jsonutil import json_default
from jupyter_client.session import Session
from jupyter_server.services.kernels.connection import base as framings

SOCKET_TYPES = {"iopub": zmq.XPUB, "hb": zmq.REP}
CONTENT = {"text": 'é😀\0"\\\n', "huge": 10**40, "float": 0.1, "\0": [[{}]]}
BUFFERS = [b"", bytes(range(256)), os.urandom(300_000)]


class Bridge:
    """A kernel's socket, and the library between it and a WebSocket client."""

    def __init__(self, folder, channel, key, scheme, framing, transport, options):
        self.channel, self.framing = channel, framing
        self.session = Session(key=key, signature_scheme=scheme)
        self.socket = zmq.Context.instance().socket(SOCKET_TYPES.get(channel, zmq.ROUTER))
        for name, value in {"rcvtimeo": 60_000, "linger": 0, **options}.items():
            setattr(self.socket, name, value)
        if transport == "tcp":
            ip, port = "127.0.0.1", self.socket.bind_to_random_port("tcp://127.0.0.1")
        else:
            ip, port = "kernel", 1
            self.socket.bind(f"ipc://{folder}/kernel-1")
        ports = {f"{name}_port": port for name in ("shell", "iopub", "stdin", "control", "hb")}
        file = str(folder / "connection.json")
        write_connection_file(
            file, ip=ip, key=key, transport=transport, signature_scheme=scheme, **ports
        )
        self.process = subprocess.Popen(
            [BUILD / "tools/kernelproto_tool_bridge", file, channel, framing],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.read() == (b"r", b"")
        if channel == "iopub":
            assert self.socket.recv() == b"\x01"

    def read(self):
        kind, size = struct.unpack("<cI", self.process.stdout.read(5))
        return kind, self.process.stdout.read(size)

    def write(self, kind, payload):
        self.process.stdin.write(struct.pack("<cI", kind, len(payload)) + payload)
        self.process.stdin.flush()

    def frames(self, content, session=None):
        session = session or self.session
        return session.serialize(session.msg("comm_msg", content), ident=b"bridge")

    def client_sends(self, message):
        if self.framing == "v1":
            parts = self.session.serialize(message)[2:] + message["buffers"]
            self.write(b"b", framings.serialize_msg_to_ws_v1(parts, self.channel))
        elif message["buffers"]:
            self.write(b"b", framings.serialize_binary_message(message))
        else:
            self.write(b"t", json.dumps(message, default=json_default).encode())

    def client_receives(self):
        kind, payload = self.read()
        assert kind != b"e", payload
        if self.framing == "legacy":
            return (json.loads if kind == b"t" else framings.deserialize_binary_message)(payload)
        channel, parts = framings.deserialize_msg_from_ws_v1(payload)
        names = ("header", "parent_header", "metadata", "content")
        message = dict(zip(names, map(json.loads, parts[:4]), strict=True))
        return {**message, "channel": channel, "buffers": parts[4:]}

    def check_both_directions(self, buffers):
        parent = self.session.msg("execute_request")
        sent = self.session.msg("comm_msg", CONTENT, parent=parent, metadata={"m": 1})
        self.session.send(self.socket, dict(sent), ident=b"bridge", buffers=buffers)
        arrived = [self.client_receives()]
        assert arrived[0]["channel"] == self.channel
        if self.channel != "iopub":
            self.client_sends({**sent, "channel": self.channel, "buffers": buffers})
            identities, message = self.session.recv(self.socket, mode=0)
            assert identities == [b"bridge"]
            arrived.append(message)
        for message in arrived:
            assert message["header"]["msg_id"] == sent["msg_id"]
            assert message["parent_header"]["msg_id"] == parent["msg_id"]
            assert (message["metadata"], message["content"]) == ({"m": 1}, CONTENT)
            assert [bytes(buffer) for buffer in message["buffers"]] == buffers


@pytest.fixture
def connect(tmp_path_factory):
    bridges = []

    def start(
        channel="shell", key=b"key", scheme="hmac-sha256", framing="v1", transport="tcp", **options
    ):
        folder = tmp_path_factory.mktemp("kp")
        bridges.append(Bridge(folder, channel, key, scheme, framing, transport, options))
        return bridges[-1]

    yield start
    for bridge in bridges:
        bridge.process.communicate()
        bridge.socket.close()
        assert bridge.process.returncode == 0


@pytest.mark.parametrize("framing", ["legacy", "v1"])
@pytest.mark.parametrize("channel", ["shell", "control", "stdin", "iopub"])
def test_messages_pass_on_every_channel(connect, channel, framing):
    for transport in ("tcp", "ipc"):
        bridge = connect(channel, framing=framing, transport=transport)
        bridge.check_both_directions([])
        bridge.check_both_directions(BUFFERS)


def test_the_heartbeat_echoes(connect):
    bridge = connect("hb")
    bridge.write(b"b", b"ping")
    bridge.socket.send(bridge.socket.recv())
    assert bridge.read() == (b"b", b"ping")


@pytest.mark.parametrize("scheme", ["hmac-sha256", "hmac-sha512"])
def test_keys_of_any_length(connect, scheme):
    keys = [b"k" * size for size in (0, 1, 32, 63, 64, 65, 127, 128, 129, 5000)]
    for key in [*keys, "clé\0😀".encode()]:
        connect(key=key, scheme=scheme).check_both_directions([])


def test_what_is_forged_replayed_or_oversized_is_refused_and_the_channel_goes_on(connect):
    bridge = connect()
    good = bridge.frames({"n": 1})
    bridge.socket.send_multipart(good)
    assert bridge.client_receives()["content"] == {"n": 1}
    for frames, reason in [
        (good, b"seen before"),
        ([*good[:2], good[2].upper(), *good[3:]], b"signature"),
        ([*good[:-1], b'{"n":2}'], b"signature"),
        (bridge.frames({}, Session(key=b"another")), b"signature"),
        (bridge.frames({}, Session(key=b"")), b"not signed"),
        (good[:-1], b"fram"),
        (bridge.frames({}) + [bytes(1 << 20)] * 4, b"large"),
    ]:
        bridge.socket.send_multipart(frames)
        kind, text = bridge.read()
        assert kind == b"e" and reason in text
    bridge.check_both_directions([])


def test_the_empty_key_refuses_no_repeat(connect):
    bridge = connect(key=b"")
    frames = bridge.frames({"n": 1})
    for _ in range(2):
        bridge.socket.send_multipart(frames)
        assert bridge.client_receives()["content"] == {"n": 1}


def test_a_burst_arrives_whole_and_in_order(connect):
    bridge = connect("iopub", sndhwm=0)
    for size in range(2000):
        bridge.socket.send_multipart(bridge.frames({"text": "x" * size}))
    assert [len(bridge.client_receives()["content"]["text"]) for _ in range(2000)] == [*range(2000)]


def test_libzmq_pings_do_not_disturb_messages(connect):
    bridge = connect(heartbeat_ivl=1, heartbeat_timeout=60_000)
    for _ in range(20):
        time.sleep(0.002)
        bridge.check_both_directions(BUFFERS)
