"""The egress proxy, against servers and a package index that the tests start on loopback."""

import hashlib
import inspect
import random
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import refusal, wait_for
from wheels import make_wheel

WHEEL = "greeting-1.0-py3-none-any.whl"
BLOCK = random.Random(1).randbytes(1 << 20)
LARGE_BLOCKS = 16

# Runs in the sandbox. It speaks to the proxy itself, whatever the variables say.
PROXY_CLIENT = """
import socket
def ask(head):
    proxy = socket.create_connection(("127.0.0.1", 3128))
    proxy.sendall(head.encode() + b"\\r\\n\\r\\n")
    return proxy
def status(head):
    with ask(head) as proxy:
        return proxy.makefile().readline().strip()
def connect(target):
    return status(f"CONNECT {target} HTTP/1.1")
"""


PAGES = {
    "/hello": ("text/plain", b"hello"),
    "/table.csv": ("text/csv", b"a,b\n1,2\n3,4\n"),
    "/simple/greeting/": ("text/html", f'<a href="/{WHEEL}">{WHEEL}</a>'.encode()),
    f"/{WHEEL}": ("application/zip", make_wheel()),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, kind, *parts):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", sum(map(len, parts)))
        self.send_header("Connection", "keep-alive")  # Against what the proxy asked for.
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.server.seen.append(self.headers)
        if path == "/large":
            self.answer("application/octet-stream", *[BLOCK] * LARGE_BLOCKS)
        elif path == "/redirect":
            self.send_response(302)
            self.send_header("Location", query)
            self.send_header("Content-Length", 0)
            self.end_headers()
        elif path in PAGES:
            self.answer(*PAGES[path])
        else:
            self.send_error(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer("text/plain", hashlib.sha256(body).hexdigest().encode())

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.seen, self.connections = self.server_port, [], 0
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "site.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=site"
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def site():
    with Site() as made:
        yield made


@pytest.fixture(scope="module")
def secure_site(certificate):
    with Site(certificate) as made:
        yield made


@pytest.fixture(scope="module")
def forbidden():
    """A site that no rule names the address of."""
    with Site() as made:
        yield made
        assert made.connections == 0


@pytest.fixture(scope="module")
def listener():
    """A socket on which a test plays the server by hand."""
    with socket.create_server(("127.0.0.1", 0), backlog=256) as made:
        made.settimeout(60)
        yield made


@pytest.fixture(scope="module")
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture(scope="module")
def rules(site, secure_site, forbidden, listener, closed_port):
    ports = [site.port, secure_site.port, listener.getsockname()[1], closed_port]
    names = [f"localhost:{secure_site.port}", f"*.localhost:{site.port}"]
    names += [f"named.localhost:{forbidden.port}"]
    return [f"127.0.0.1:{port}" for port in ports] + names


@pytest.fixture(scope="module")
def server(module_gateway, rules):
    return module_gateway("--allow", ",".join(rules), "--preload", "requests")


def online(client, rules):
    made = client.create(network={"allow": rules})
    made.run(f"import hashlib, requests\n{PROXY_CLIENT}")
    return made


@pytest.fixture(scope="module")
def box(server, rules, certificate):
    with online(server, rules) as made:
        made.upload("site.pem", certificate.read_bytes())
        yield made


def egress_records(session, event="egress"):
    path = f"/v1/audit?session={session.id}&event={event}"
    return session.client.call("GET", path)["records"]


def test_by_default_nothing_is_allowed_and_the_refusal_says_so(gateway, session, forbidden):
    session.run(PROXY_CLIENT)
    target = f"127.0.0.1:{forbidden.port}"
    assert session.value(f"connect('{target}')") == (
        f"HTTP/1.1 403 cellgate refused {target}: the session has no network access"
    )
    [record] = egress_records(session)
    assert (record["event"], record["details"]["port"]) == ("egress.refuse", forbidden.port)
    widened = gateway.post("/v1/sessions", json={"network": {"allow": [target]}})
    assert target in refusal(widened, 403)["message"]


def test_a_socket_does_not_get_round_the_proxy(box, site):
    before = site.connections
    result = box.execute(f"socket.create_connection(('127.0.0.1', {site.port}))")
    assert result["error"]["ename"] == "ConnectionRefusedError"
    assert site.connections == before


def test_requests_works_unchanged_with_and_without_tls(box, site, secure_site):
    assert box.value(f"requests.get('{site.url}/hello?key=in-the-query').text") == "hello"
    assert site.seen[-1]["Host"] == f"127.0.0.1:{site.port}"
    for host in ["127.0.0.1", "localhost"]:
        url = f"https://{host}:{secure_site.port}/hello"
        assert box.value(f"requests.get('{url}', verify='site.pem').text") == "hello"
    plain, _, named = [record["details"] for record in egress_records(box, "egress.allow")[-3:]]
    addresses = ["127.0.0.1"]
    assert plain == dict(host="127.0.0.1", port=site.port, method="GET", addresses=addresses)
    assert (named["host"], named["method"]) == ("localhost", "CONNECT")


@pytest.mark.client
def test_pandas_and_pip_work_unchanged(box, site, secure_site):
    assert box.value(f"int(__import__('pandas').read_csv('{site.url}/table.csv').b.sum())") == 6
    index = f"--index-url {secure_site.url}/simple --cert site.pem --disable-pip-version-check"
    installed = box.run(f"%pip install {index} greeting")
    assert "Successfully installed" in installed["stdout"], installed
    assert box.value("__import__('greeting').TEXT") == "hello"


def test_a_refusal_names_the_host_also_after_a_redirect_or_a_large_body(box, site, forbidden):
    named = f"cellgate refused 127.0.0.1:{forbidden.port}"
    tunnelled = box.execute(f"requests.get('https://127.0.0.1:{forbidden.port}/')")
    assert named in tunnelled["error"]["evalue"]
    redirected = f"requests.Session().get('{site.url}/redirect?{forbidden.url}/hello')"
    assert named in box.execute(f"{redirected}.raise_for_status()")["error"]["evalue"]
    assert named in box.value(f"requests.post('{forbidden.url}', bytes(8 << 20)).text")


def test_the_address_behind_an_allowed_name_is_checked(box, site, forbidden):
    assert " 200 " in box.value(f"connect('any.localhost:{site.port}')")
    assert "address is private" in box.value(f"connect('named.localhost:{forbidden.port}')")
    assert egress_records(box)[-1]["details"]["reason"] == "address_not_allowed"


def test_a_narrowed_policy_holds_through_hibernate_fork_and_restart(server, site, secure_site):
    def check(session):
        assert session.value(f"requests.get('{site.url}/hello').text") == "hello"
        assert " 403 " in session.value(f"connect('127.0.0.1:{secure_site.port}')")
        assert egress_records(session)[-1]["event"] == "egress.refuse"

    with online(server, [f"127.0.0.1:{site.port}"]) as original:
        original.run(f"held = ask('CONNECT 127.0.0.1:{site.port} HTTP/1.1'); held.recv(100)")
        original.act("hibernate")
        assert original.value("len(held.recv(100))") == 0
        check(original)
        with original.fork()[0] as copy:
            check(copy)
            copy.act("restart")
            copy.run(f"import requests\n{PROXY_CLIENT}")
            check(copy)
        check(original)


def test_bad_policies_are_refused_with_the_rule(server, start_gateway):
    for rule, status in [("https://a.test", 400), ("*", 403), ("127.0.0.1", 403)]:
        response = server.post("/v1/sessions", json={"network": {"allow": [rule]}})
        assert f'"{rule}"' in refusal(response, status)["message"]
    broken = start_gateway("--allow", "a.test/path", started=False)
    broken.spawn()
    assert broken.process.wait(60) > 0
    assert "a.test/path" in broken.log


def test_failures_of_the_server_or_the_client_get_a_clear_answer(box, closed_port):
    answer = box.value(f"connect('127.0.0.1:{closed_port}')")
    assert " 502 " in answer and "Connection refused" in answer
    assert " 400 " in box.value("status('nonsense')")
    assert " 431 " in box.value("status('x' * 70000)")


def test_large_bodies_arrive_whole(box, site):
    box.run(f"body = requests.get('{site.url}/large').content")
    expected = hashlib.sha256(BLOCK * LARGE_BLOCKS).hexdigest()
    assert box.value(f"requests.post('{site.url}', body).text") == expected
    box.run("del body")


def fill(peer):
    """Sends until nothing more is taken, and returns how much that was."""
    peer.settimeout(0.5)
    sent = 0
    try:
        while sent < 1 << 30:
            sent += peer.send(BLOCK)
    except TimeoutError:
        pass
    peer.settimeout(60)
    return sent


def test_a_side_that_does_not_read_holds_the_other_back_and_loses_nothing(box, listener):
    port = listener.getsockname()[1]
    box.run(f"tunnel = ask('CONNECT 127.0.0.1:{port} HTTP/1.1'); tunnel.recv(100)")
    with listener.accept()[0] as peer:
        down = fill(peer)
        box.run(f"BLOCK = bytes(1 << 20)\n{inspect.getsource(fill)}")
        up = box.value("fill(tunnel)")
        # The systems' socket buffers hold most of this.
        assert 0 < down < 64 << 20 and 0 < up < 64 << 20
        assert box.value(f"len(tunnel.makefile('rb').read({down}))") == down
        box.run("tunnel.close()")
        assert len(peer.makefile("rb").read()) == up


def test_connections_past_the_limit_wait_and_all_end_with_the_session(server, rules, listener):
    target = f"127.0.0.1:{listener.getsockname()[1]}"
    with online(server, rules) as greedy:
        before = server.descriptors()
        greedy.run(f"held = [ask('CONNECT {target} HTTP/1.1') for _ in range(97)]")
        peers = [listener.accept()[0] for _ in range(96)]
        assert select.select([listener], [], [], 0.2)[0] == []
        peers.pop().close()
        peers.append(listener.accept()[0])
        assert len(egress_records(greedy)) == 10
    for peer in peers:
        with peer:
            peer.settimeout(60)
            assert peer.recv(1) == b""
    wait_for(lambda: server.descriptors() <= before, "the descriptors to be closed")
