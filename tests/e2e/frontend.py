"""What the tests of Jupyter's frontends share: a kernel WebSocket, and clients for ZeroMQ."""

import contextlib
import json
import os
import re
import subprocess
import time
import uuid

import websocket
from harness import WAIT_S, clean_environment, wait_for
from jupyter_client import KernelManager
from jupyter_server.services.kernels.connection import base as reference

V1 = "v1.kernel.websocket.jupyter.org"
PARTS = ("header", "parent_header", "metadata", "content")
DROPPED = "[cellgate: output was dropped here"


class Closed(Exception):
    def __init__(self, payload):
        self.code, self.reason = int.from_bytes(payload[:2], "big"), payload[2:].decode()
        super().__init__(self.code, self.reason)


def of_type(messages, kind):
    return [each["content"] for each in messages if each["header"]["msg_type"] == kind]


def printed(messages, name="stdout"):
    return "".join(each["text"] for each in of_type(messages, "stream") if each["name"] == name)


def state_of(message):
    return message["content"].get("execution_state")


def parent_of(message):
    return message["parent_header"].get("msg_id")


class Socket:
    """/api/kernels/{id}/channels, in the framings as Jupyter Server's own code writes them."""

    def __init__(self, session, v1=True, name=None, client=None, **options):
        client = client or session.client
        self.v1, self.name = v1, name or uuid.uuid4().hex
        self.seen = []
        url = f"ws{client.url[4:]}/api/kernels/{session.id}/channels?session_id={self.name}"
        self.raw = websocket.create_connection(
            url,
            header=client.headers,
            subprotocols=[V1] if v1 else None,
            timeout=WAIT_S,
            skip_utf8_validation=True,
            http_no_proxy=["*"],
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()

    def drop(self):
        """Ends the connection without a close frame."""
        self.raw.shutdown()

    def send(self, kind, content=None, channel="shell", parent=None, buffers=(), **header):
        header |= {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": self.name}
        message = {
            "header": header | {"username": "test", "version": "5.4"},
            "parent_header": parent["header"] if parent else {},
            "metadata": {},
            "content": content or {},
        }
        if self.v1:
            parts = [json.dumps(message[part]).encode() for part in PARTS]
            self.raw.send_binary(reference.serialize_msg_to_ws_v1([*parts, *buffers], channel))
        elif buffers:
            whole = message | {"channel": channel, "buffers": buffers}
            self.raw.send_binary(reference.serialize_binary_message(whole))
        else:
            self.raw.send(json.dumps(message | {"channel": channel}))
        return message["header"]["msg_id"]

    def receive(self):
        # The gateway's pings would keep the socket's own time-out from ever coming.
        deadline, opcode = time.monotonic() + WAIT_S, websocket.ABNF.OPCODE_PING
        while opcode in (websocket.ABNF.OPCODE_PING, websocket.ABNF.OPCODE_PONG):
            assert time.monotonic() < deadline, "Gave up waiting for a message."
            opcode, payload = self.raw.recv_data(control_frame=True)
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            raise Closed(payload)
        if self.v1:
            channel, parts = reference.deserialize_msg_from_ws_v1(payload)
            message = {name: json.loads(parts[i].decode()) for i, name in enumerate(PARTS)}
            message |= {"channel": channel, "buffers": parts[4:]}
        elif opcode == websocket.ABNF.OPCODE_BINARY:
            message = reference.deserialize_binary_message(payload)
        else:
            message = json.loads(payload.decode())
        self.seen.append(message | {"size": len(payload)})
        return self.seen[-1]

    def until(self, wanted, parent=None):
        """The next message of that type, or for which that function is true."""
        while True:
            message = self.receive()
            fits = wanted(message) if callable(wanted) else message["header"]["msg_type"] == wanted
            if fits and parent in (None, parent_of(message)):
                return message

    def submit(self, code, stop_on_error=False, **header):
        content = {"code": code, "silent": False, "allow_stdin": True}
        return self.send("execute_request", content | {"stop_on_error": stop_on_error}, **header)

    def finish(self, id):
        """All that answers a request, once its reply and `idle` have come."""
        answers, replied, idle, index = [], False, False, 0
        while not (replied and idle):
            message = self.seen[index] if index < len(self.seen) else self.receive()
            index += 1
            if parent_of(message) == id:
                answers.append(message)
                replied |= message["channel"] in ("shell", "control")
                idle |= state_of(message) == "idle"
        return answers

    def run(self, code, **options):
        return self.finish(self.submit(code, **options))

    def ask(self, kind, content=None, channel="shell"):
        id = self.send(kind, content, channel)
        return self.until(lambda message: message["channel"] == channel, id)["content"]

    def answer(self, prompt, value):
        self.send("input_reply", {"value": value}, "stdin", prompt)

    def closing(self):
        """Reads up to the close frame, and returns it."""
        try:
            while True:
                self.receive()
        except Closed as closed:
            return closed


def execute(client, code, **options):
    """Runs a cell with a client of jupyter_client. Returns the reply's content and the output."""
    messages = []
    reply = client.execute_interactive(code, output_hook=messages.append, timeout=WAIT_S, **options)
    return reply["content"], messages


def output(client, code, **options):
    reply, messages = execute(client, code, **options)
    assert reply["status"] == "ok", reply
    return printed(messages)


def begin(client, code):
    """Returns once the cell is running."""
    id = client.execute(f"print('begun', flush=True)\n{code}")
    while True:
        message = client.get_iopub_msg(timeout=WAIT_S)
        if message["msg_type"] == "stream" and parent_of(message) == id:
            return id


def reply_to(client, id):
    while parent_of(reply := client.get_shell_msg(timeout=WAIT_S)) != id:
        pass
    return reply["content"]


def dropped(gateway, reason):
    pattern = rf'dropped_messages_total{{reason="{reason}"}} (\d+)'
    found = re.search(pattern, gateway.get("/metrics").text)
    return int(found[1]) if found else 0


def wait_until_gone(session):
    wait_for(lambda: session.client.get(session.path).status_code == 404, "the session to go")


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def jupyter_environment(folder):
    """Variables that keep Jupyter's tools inside a folder."""
    return {
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "IPYTHONDIR": str(folder / "ipython"),
    }


def confine_jupyter(monkeypatch, folder):
    """The same for this process, whose kernels then start with no CELLGATE_URL."""
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    for name, value in jupyter_environment(folder).items():
        monkeypatch.setenv(name, value)


def install(client, *flags):
    done = client.cli("kernelspec", "install", *flags)
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def kernel(**options):
    manager = KernelManager(kernel_name="cellgate", **options)
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(WAIT_S)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
