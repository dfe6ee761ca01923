"""A kernelspec's kernel while its gateway cannot be reached."""

import contextlib
import socket
import threading
import time

import pytest
from frontend import begin, confine_jupyter, install, kernel, output, printed, reply_to, state_of
from harness import WAIT_S, wait_for

pytestmark = pytest.mark.client


class Relay:
    """Forwards a port of its own to the gateway's present one, unless it is cut."""

    def __init__(self, gateway):
        self.gateway, self.sockets, self.is_cut = gateway, [], False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.connect(self.listener.accept()[0])

    def connect(self, near):
        far = socket.socket()
        self.sockets += [near, far]
        if self.is_cut or far.connect_ex(("127.0.0.1", int(self.gateway.url.split(":")[2]))):
            near.close()
            return
        for pair in ((near, far), (far, near)):
            threading.Thread(target=self.copy, args=pair, daemon=True).start()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.is_cut = True
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        for each in [self.listener, *self.sockets]:
            each.close()


@pytest.fixture
def relay(start_gateway, tmp_path, monkeypatch):
    confine_jupyter(monkeypatch, tmp_path)
    with contextlib.closing(Relay(start_gateway())) as made:
        install(made.gateway, "--url", made.url)
        yield made


def test_the_session_outlasts_an_outage(relay):
    with kernel() as (_, client):
        output(client, "x = 42")
        [session] = relay.gateway.sessions()
        relay.cut()
        wait_for(lambda: not session.describe()["connections"])
        time.sleep(7)
        relay.is_cut = False
        assert output(client, "print(x)") == "42\n"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_cell_runs_on_through_a_restart_of_the_gateway(relay, end):
    code = "import time\nfor n in range(200): print(n, flush=True); time.sleep(0.01)"
    with kernel() as (_, client):
        cell = begin(client, code)
        getattr(relay.gateway, end)()
        relay.gateway.start()
        messages = [client.get_iopub_msg(timeout=WAIT_S)]
        while state_of(messages[-1]) != "idle":
            messages.append(client.get_iopub_msg(timeout=WAIT_S))
        assert printed(messages).split() == [str(n) for n in range(200)]
        assert reply_to(client, cell)["status"] == "ok"
