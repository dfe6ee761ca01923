"""Three ways to run a cell, each as lean as Python allows, so that the client adds little."""

import hashlib
import hmac
import http.client
import json
import socket
import uuid
from urllib.parse import urlsplit

import websocket
import zmq

LIMIT_S = 600
JSON = {"Content-Type": "application/json"}


def header(kind):
    return {
        "msg_id": uuid.uuid4().hex,
        "msg_type": kind,
        "session": "bench",
        "username": "bench",
        "version": "5.3",
        "date": "2026-01-01T00:00:00.000000Z",
    }


def cell(code):
    return {"code": code, "silent": False, "store_history": True, "allow_stdin": False}


class Http:
    def __init__(self, server):
        self.connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=LIMIT_S)
        self.headers = {"Authorization": f"token {server.token}"}

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(method, path, data, self.headers | JSON)
        response = self.connection.getresponse()
        content = response.read()
        assert response.status < 300, content[:2000]
        return json.loads(content) if content else None


class HttpSession(Http):
    """A session of cellgate's own API."""

    def __init__(self, gateway, **fields):
        super().__init__(gateway)
        self.id = self.call("POST", "/v1/sessions", fields)["id"]
        self.path = f"/v1/sessions/{self.id}"

    def run(self, code):
        result = self.call("POST", f"{self.path}/execute", {"code": code, "timeout": LIMIT_S})
        assert result["status"] == "ok", result["error"]
        return result["result"]

    def close(self):
        self.connection.close()
        self.call("DELETE", self.path)


class Progress:
    """Follows one request until its reply and its idle have both come."""

    def __init__(self, request):
        self.id, self.replied, self.idle = request["msg_id"], False, False
        self.result, self.messages, self.text = None, 0, 0

    def take(self, kind, parent, content):
        if parent.get("msg_id") != self.id:
            return
        self.messages += 1
        if kind.endswith("_reply"):
            assert content["status"] == "ok", content
            self.replied = True
        elif kind == "status":
            self.idle = content["execution_state"] == "idle"
        elif kind == "execute_result":
            self.result = content["data"]["text/plain"]
        elif kind == "stream":
            self.text += len(content["text"])

    @property
    def done(self):
        return self.replied and self.idle


class WebSocketKernel(Http):
    """A kernel of any server with Jupyter's API, in the framing that all of them speak."""

    def __init__(self, server):
        super().__init__(server)
        self.path = f"/api/kernels/{self.call('POST', '/api/kernels', {})['id']}"
        self.socket = websocket.create_connection(
            f"ws{server.url[4:]}{self.path}/channels?session_id={uuid.uuid4().hex}",
            header=self.headers,
            timeout=LIMIT_S,
            skip_utf8_validation=True,
            sockopt=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            http_no_proxy=["127.0.0.1"],
        )

    def send(self, code):
        request = header("execute_request")
        self.progress = Progress(request)
        message = {"header": request, "parent_header": {}, "metadata": {}, "content": cell(code)}
        self.socket.send(json.dumps(message | {"channel": "shell"}))

    def receive(self):
        message = json.loads(self.socket.recv_data()[1])
        self.progress.take(
            message["header"]["msg_type"], message["parent_header"], message["content"]
        )
        return self.progress.done

    def run(self, code):
        self.send(code)
        while not self.receive():
            pass
        return self.progress.result

    def close(self):
        self.socket.shutdown()
        self.connection.close()
        self.call("DELETE", self.path)


class BareClient:
    """ZeroMQ straight to a kernel, with nothing between."""

    def __init__(self, prefix, key):
        self.key, self.poller = key.encode(), zmq.Poller()
        self.shell = self.connect(zmq.DEALER, f"ipc://{prefix}-1")
        self.connect(zmq.SUB, f"ipc://{prefix}-2").subscribe(b"")
        for _ in range(LIMIT_S):
            if self.ask("kernel_info_request", {}, 1000).done:
                return
        raise TimeoutError("The kernel did not answer.")

    def connect(self, kind, address):
        link = zmq.Context.instance().socket(kind)
        link.linger, link.reconnect_ivl = 0, 5
        link.connect(address)
        self.poller.register(link, zmq.POLLIN)
        return link

    def sign(self, parts):
        return hmac.new(self.key, b"".join(parts), hashlib.sha256).hexdigest().encode()

    def ask(self, kind, content, patience_ms):
        request = header(kind)
        parts = [json.dumps(part).encode() for part in (request, {}, {}, content)]
        self.shell.send_multipart([b"<IDS|MSG>", self.sign(parts), *parts])
        progress = Progress(request)
        while not progress.done and (ready := self.poller.poll(patience_ms)):
            for link, _ in ready:
                frames = link.recv_multipart()
                signature, *parts = frames[frames.index(b"<IDS|MSG>") + 1 :][:5]
                assert signature == self.sign(parts)
                head, parent, _, body = map(json.loads, parts)
                progress.take(head["msg_type"], parent, body)
        return progress

    def run(self, code):
        progress = self.ask("execute_request", cell(code), LIMIT_S * 1000)
        assert progress.done
        return progress.result

    def close(self):
        for link, _ in self.poller.sockets:
            link.close()
