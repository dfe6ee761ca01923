"""Who is served on the ZeroMQ ports of the gateway and of `cellgate kernel`, and within what."""

import contextlib
import json
import os
import pwd
import socket
import struct
import subprocess
import sys

import pytest
import test_zeromq
import zmq
from footprint import libc
from frontend import confine_jupyter, install, kernel, output
from harness import WAIT_S, clean_environment, is_sanitized, wait_for
from test_zeromq import connect, raw_socket

OWNER, STRANGER = "daemon", "bin"
PORTS = ("shell_port", "control_port", "stdin_port", "iopub_port", "hb_port")
CLONE_NEWNET = 0x40000000
MORE, LONG, COMMAND = 1, 2, 4
CLIENT = """import json, sys
from jupyter_client import BlockingKernelClient
client = BlockingKernelClient()
client.load_connection_info(json.loads(sys.argv[1]))
client.start_channels()
client.wait_for_ready()
client.execute_interactive("print(6 * 7)")
client.stop_channels()"""


@contextlib.contextmanager
def sockets_of(user):
    """The sockets that this thread makes meanwhile belong to that account."""
    libc.setfsuid(pwd.getpwnam(user).pw_uid)
    try:
        yield
    finally:
        libc.setfsuid(0)


def run_as(user, *command):
    """The account may read every file, since the tests' Python can be in a private folder."""
    flags = [f"--reuid={user}", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    options = dict(env=clean_environment(), text=True, timeout=WAIT_S)
    return subprocess.check_output(["setpriv", *flags, *command], **options)


def ask_as(user, session):
    header = f"Authorization: Bearer {session.client.token}"
    url = f"{session.client.url}{session.path}/connection"
    return json.loads(run_as(user, "curl", "-qfsg", "-X", "POST", "-H", header, url))


def frame(body, flags=0):
    return struct.pack(">BQ", flags | LONG, len(body)) + body


def dial(file, port, user="root"):
    is_ipc, is_v6 = file["transport"] == "ipc", ":" in file["ip"]
    with sockets_of(user):
        made = socket.socket(socket.AF_UNIX if is_ipc else socket.AF_INET6 if is_v6 else -1)
    made.settimeout(WAIT_S)
    made.connect(f"{file['ip']}-{file[port]}" if is_ipc else (file["ip"], file[port]))
    return made


def receive_until(peer, wanted):
    """False if the connection ends first."""
    seen = b""
    with contextlib.suppress(ConnectionError):
        while wanted not in seen and (more := peer.recv(65536)):
            seen += more
    return wanted in seen


def greet(peer, kind):
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", len(kind)) + kind
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00NULL".ljust(55, b"\0")
    with contextlib.suppress(ConnectionError):
        peer.sendall(greeting + frame(ready, COMMAND))
    return receive_until(peer, b"READY")


def can_subscribe(file, user="root"):
    with dial(file, "iopub_port", user) as peer:
        if greet(peer, b"SUB"):
            peer.sendall(frame(b"\x01"))
        return receive_until(peer, b"iopub_welcome")


def is_served(file, user="root"):
    """Needs no time-out: a socket that is served answers a PING before it sees the end."""
    with dial(file, "iopub_port", user) as peer:
        if greet(peer, b"SUB"):
            peer.sendall(frame(b"\x01") + frame(b"\x04PING\0\0", COMMAND))
            peer.shutdown(socket.SHUT_WR)
        return receive_until(peer, b"PONG")


def is_cut_off(peer, pieces):
    try:
        for piece in pieces:
            peer.sendall(piece)
    except ConnectionError:
        return True
    return False


def test_only_the_user_who_asked_can_read_the_output(session):
    file = ask_as(OWNER, session)
    assert not is_served(file, STRANGER)
    # The gateway runs as this account, which other services may share.
    assert not is_served(file, "nobody")
    assert is_served(file, OWNER)
    with dial(file, "iopub_port", STRANGER) as peer:
        assert greet(peer, b"SUB")
        peer.sendall(frame(b"\x01"))
        assert run_as(OWNER, sys.executable, "-c", CLIENT, json.dumps(file)) == "42\n"
        peer.shutdown(socket.SHUT_WR)
        assert not receive_until(peer, b"<IDS|MSG>")


def test_another_user_is_admitted_by_signing_with_the_key(session):
    """As one who asked through a reverse proxy must be."""
    file = ask_as(OWNER, session)
    with dial(file, "shell_port", STRANGER) as peer:
        assert greet(peer, b"DEALER")
        parts = [b"<IDS|MSG>", b"0" * 64, b"{}", b"{}", b"{}"]
        peer.sendall(b"".join(frame(part, MORE) for part in parts) + frame(b"{}"))
        assert not is_served(file, STRANGER)
        assert peer.recv(1) == b""
    with dial(file, "iopub_port", STRANGER) as early:
        assert greet(early, b"SUB")
        early.sendall(frame(b"\x01"))
        assert run_as(STRANGER, sys.executable, "-c", CLIENT, json.dumps(file)) == "42\n"
        assert receive_until(early, b"print(6 * 7)")


@pytest.mark.client
def test_jupyter_console_works_with_a_file_that_another_user_asked_for(session, tmp_path):
    file = ask_as(OWNER, session)
    assert not is_served(file)
    test_zeromq.test_jupyter_console(session, file, tmp_path)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_kernelspec_serves_no_other_user(gateway, transport, tmp_path, monkeypatch):
    confine_jupyter(monkeypatch, tmp_path)
    install(gateway)
    ip = "127.0.0.1" if transport == "tcp" else str(tmp_path / "kernel")
    with kernel(transport=transport, ip=ip) as (manager, _):
        file = manager.get_connection_info()
        assert can_subscribe(file)
        # A Unix socket tells the effective user, who here may pass through every folder.
        probe = (
            "import json, sys, test_zeromq_access as test;"
            f"print(test.can_subscribe(json.loads(sys.argv[1]), {STRANGER!r}))"
        )
        if transport == "ipc":
            os.chmod(f"{ip}-{file['iopub_port']}", 0o777)
        monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__))
        described = json.dumps(file | {"key": ""})
        assert run_as(STRANGER, sys.executable, "-c", probe, described) == "False\n"


@pytest.fixture(scope="module")
def small(module_gateway):
    """A session whose gateway has no other work, and takes messages of up to 4 MiB."""
    return module_gateway("--max-message-mb", 4).create()


@pytest.fixture
def file(small):
    """The ports must serve their owner after each test, and the gateway must not have grown."""
    gateway, file = small.client, small.act("connection")
    before = gateway.memory_kb("VmHWM")
    yield file
    with connect(file) as client:
        assert output(client, "print(1)") == "1\n"
    small.client.call("DELETE", f"{small.path}/connection", status=204)
    # The sanitizer keeps what is freed.
    assert is_sanitized() or gateway.memory_kb("VmHWM") - before < 64 << 10


@pytest.mark.parametrize("user", ["root", STRANGER])
@pytest.mark.parametrize("size", [0, 8000, 1 << 20])
def test_an_endless_message_is_cut_off(file, user, size):
    piece = frame(bytes(size), MORE) * ((1 << 20) // (size + 9) + 1)
    for port, kind in zip(PORTS, [b"DEALER"] * 3 + [b"SUB", b"REQ"], strict=True):
        with dial(file, port, user) as peer:
            greet(peer, kind)
            if user == STRANGER and port not in PORTS[:2]:
                # Here a stranger is not read at all, so the socket's buffer fills.
                peer.setblocking(False)
                with pytest.raises(BlockingIOError):
                    peer.sendall(piece * 64)
                continue
            assert is_cut_off(peer, [piece] * 64), port


def test_unfinished_messages_share_one_limit(file):
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(dial(file, "shell_port")) for _ in range(40)]
        for peer in peers:
            assert greet(peer, b"DEALER")
            is_cut_off(peer, [frame(bytes(3 << 20), MORE), frame(b"\x04PING\0\0", COMMAND)])
        assert sum(receive_until(peer, b"PONG") for peer in peers) <= 5


@pytest.mark.parametrize(
    "topics, allowed",
    [
        ([b"%d" % i for i in range(63)], True),
        ([b"%d" % i for i in range(64)], False),
        ([b"x" * 255] * 1000, True),
        ([b"x" * 256], False),
    ],
)
def test_subscriptions_are_limited(file, topics, allowed):
    with dial(file, "iopub_port") as peer:
        assert greet(peer, b"SUB")
        is_cut_off(peer, [b"".join(frame(b"\x01" + topic) for topic in [*topics, b""])])
        assert receive_until(peer, b"iopub_welcome") == allowed


def test_a_stranger_holds_few_descriptors_and_keeps_nobody_out(small, file):
    before = small.client.descriptors()
    with contextlib.ExitStack() as stack:
        early = stack.enter_context(dial(file, "iopub_port", OWNER))
        assert greet(early, b"SUB")
        early.sendall(frame(b"\x01"))
        for port in PORTS * 100:
            greet(stack.enter_context(dial(file, port, STRANGER)), b"DEALER")
        assert small.client.descriptors() - before <= 128
        assert run_as(OWNER, sys.executable, "-c", CLIENT, json.dumps(file)) == "42\n"
        assert receive_until(early, b"print(6 * 7)")


def test_the_owners_connections_are_limited(small, file):
    before = small.client.descriptors()
    with contextlib.ExitStack() as stack:
        greeted = [greet(stack.enter_context(dial(file, "iopub_port")), b"SUB") for _ in range(321)]
        assert greeted == [True] * 320 + [False]
    wait_for(lambda: small.client.descriptors() <= before, "the descriptors to close")


def test_a_subscriber_gets_only_its_topics_and_pings_are_answered(small, file):
    options = dict(subscribe=b"display_data", heartbeat_ivl=1, heartbeat_timeout=WAIT_S * 1000)
    with raw_socket(file, "iopub_port", zmq.SUB, **options) as subscriber:
        wait_for(lambda: small.describe()["connections"], "the subscription")
        small.run("print(1, flush=True); display({'text/plain': 'x' * 900_000}, raw=True)")
        topic, *_, content = subscriber.recv_multipart()
        assert topic == b"display_data"
        assert json.loads(content)["data"] == {"text/plain": "x" * 900_000}


class Network:
    """A network namespace. Within `with`, this thread and what it starts are in it."""

    def __init__(self, stack):
        self.outer = stack.enter_context(open("/proc/thread-self/ns/net"))  # noqa: SIM115
        assert libc.unshare(CLONE_NEWNET) == 0
        self.inner = stack.enter_context(open("/proc/thread-self/ns/net"))  # noqa: SIM115
        self.path = f"/proc/{os.getpid()}/fd/{self.inner.fileno()}"
        self.__exit__()

    def __enter__(self):
        assert libc.setns(self.inner.fileno(), CLONE_NEWNET) == 0

    def __exit__(self, *_):
        assert libc.setns(self.outer.fileno(), CLONE_NEWNET) == 0


def ip(*lines):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


@pytest.fixture
def other_machine():
    """The test runs in a network of its own as 192.0.2.1, and this one is 192.0.2.2."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(Network(stack))
        other = Network(stack)
        ip(f"link add near type veth peer name far netns {other.path}", "link set lo up")
        ip("address add 192.0.2.1/24 dev near", "link set near up")
        with other:
            ip("address add 192.0.2.2/24 dev far", "link set far up")
        yield other


@pytest.mark.parametrize("address", ["0.0.0.0", "::"])
def test_another_machine_is_admitted_by_signing(other_machine, start_gateway, address):
    gateway = start_gateway("--zeromq-address", address, "--zeromq-host", "192.0.2.1")
    file = gateway.create().act("connection")
    for local in ["192.0.2.1", "::1"] if address == "::" else ["192.0.2.1"]:
        assert not is_served(file | {"ip": local}, STRANGER)
        assert can_subscribe(file | {"ip": local})
    with other_machine:
        assert not is_served(file)
        assert run_as(OWNER, sys.executable, "-c", CLIENT, json.dumps(file)) == "42\n"
        assert can_subscribe(file)
    assert not is_served(file, STRANGER)
