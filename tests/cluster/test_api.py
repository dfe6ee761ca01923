"""What the API's documentation tells a client to expect. A gateway of the test's own reaches the
real server through a proxy, which notes each request and can refuse or alter one."""

import contextlib
import http.client
import re
import shutil
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cluster import exists, get, pod_of, record_of
from harness import WAIT_S, Gateway, at_once, refusal, wait_for
from node import WORK, apply, kubectl


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, line = self.server, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = proxy.interfere(self, line)
        if status:
            proxy.seen.append((line, status, time.monotonic()))
            self.send_response(status)
            self.send_header("Retry-After", 2)
            self.send_header("Content-Length", 0)
            return self.end_headers()
        trust = ssl.create_default_context(cafile=WORK / "tls.crt")
        with contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", 6443, context=trust)
        ) as api:
            api.request(self.command, self.path, body, dict(self.headers))
            if "watch=" in line:
                proxy.watch = api.sock
            answer = api.getresponse()
            proxy.seen.append((line, answer.status, time.monotonic()))
            self.send_response(answer.status)
            self.end_headers()
            with contextlib.suppress(OSError, http.client.HTTPException):
                while chunk := answer.read1():
                    self.wfile.write(chunk)
                self.request.unwrap()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Relay)
        self.seen, self.faults = [], {}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(WORK / "tls.crt", WORK / "tls.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def interfere(self, request, line):
        """A fault is a pattern and an iterator of statuses, or of functions to call."""
        for pattern, steps in list(self.faults.items()):
            if re.search(pattern, line) and (step := next(steps, None)):
                return step(request) if callable(step) else step

    def statuses(self, pattern):
        return [status for line, status, _ in self.seen if re.search(pattern, line)]


@pytest.fixture(scope="module")
def namespace():
    """Like the deployment's, with the same Role."""
    name = f"api-{time.time_ns()}"
    kubectl("create", "namespace", name)
    kubectl("create", "serviceaccount", "-n", name, "own")
    apply(
        "Role", "own", "rbac.authorization.k8s.io/v1", name, rules=get("role", "cellgate")["rules"]
    )
    kubectl(
        "create", "rolebinding", "-n", name, "own", "--role=own", f"--serviceaccount={name}:own"
    )
    apply(
        "PodTemplate", "python3", namespace=name, template=get("podtemplate", "python3")["template"]
    )
    yield name
    kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture(scope="module")
def own(namespace):
    proxy = Proxy()
    address = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(proxy.server_port),
    }
    made = Gateway(
        "--runtime=kubernetes", "--preload=", f"--kubernetes-namespace={namespace}", env=address
    )
    made.flags += ["--kubernetes-credentials", made.folder]
    made.proxy = proxy
    made.state_dir.mkdir()
    made.footprint.watch = lambda: None  # It has no launcher, and leaves nothing on this machine.
    shutil.copy(WORK / "tls.crt", made.folder / "ca.crt")
    issue_token(made, namespace, "first")
    try:
        yield made.start()
    finally:
        made.kill()
        proxy.shutdown()
        shutil.rmtree(made.folder)


@pytest.fixture
def proxy(own):
    own.proxy.seen.clear()
    yield own.proxy
    own.proxy.faults.clear()


@pytest.fixture(scope="module")
def kept(own):
    session = own.create()
    session.run("value = 'kept'")
    return session


def issue_token(gateway, namespace, secret):
    """It is good for as long as that Secret exists."""
    apply("Secret", secret, namespace=namespace)
    bound = ["--bound-object-kind=Secret", f"--bound-object-name={secret}"]
    (gateway.folder / "next").write_text(kubectl("create", "token", "-n", namespace, "own", *bound))
    (gateway.folder / "next").replace(gateway.folder / "token")


def test_429_is_tried_again_after_the_time_that_it_names(own, proxy):
    proxy.faults["POST .*/secrets"] = iter([429, 429])
    own.tenant("patient")
    tries = [(status, at) for line, status, at in proxy.seen if re.match("POST .*/secrets", line)]
    refused = [at for status, at in tries if status == 429]
    assert len(refused) == 2 and tries[-1][0] == 201 and tries[-1][1] - refused[-1] >= 2


def test_a_session_whose_record_is_refused_is_not_acknowledged(own, kept, proxy, namespace):
    proxy.faults["POST .*/secrets"] = iter(lambda: 403, None)
    assert refusal(own.post("/v1/sessions", json={}), 503)["code"] == "storage_failed"
    assert [session.id for session in own.sessions()] == [kept.id]
    wait_for(lambda: len(get("pods", namespace=namespace)["items"]) == 1, "its pod to go")


def test_a_record_that_was_changed_meanwhile_is_stored_after_409(kept, proxy, namespace):
    before = record_of(kept, namespace)["sandbox"]
    kubectl("annotate", "-n", namespace, "secret", f"cellgate-session-{kept.id}", "note=backup")
    kept.act("restart")
    kept.run("value = 'kept'")
    statuses = proxy.statuses(f"PUT .*{kept.id}")
    assert (statuses[0], statuses[-1]) == (409, 200)
    assert record_of(kept, namespace)["sandbox"] not in (before, "")


def test_a_watch_that_has_expired_is_followed_by_a_list(own, kept, proxy, namespace):
    session = own.create()
    pod, resumed = pod_of(session, namespace), threading.Event()

    def expire(request):
        assert resumed.wait(WAIT_S)
        request.path = re.sub(r"resourceVersion=\d+", "resourceVersion=1", request.path)

    # The pod goes while no watch is open, so only a list can tell.
    proxy.faults["watch="] = iter([expire])
    socket.socket.shutdown(proxy.watch, socket.SHUT_RDWR)
    session.act("restart")
    kubectl("delete", "-n", namespace, "pod", pod)
    resumed.set()
    wait_for(
        lambda: "answered 410" in own.log and proxy.statuses(r"GET .*/pods\?limit"), "the list"
    )
    session.wait_for_state("dead")
    assert session.value("1") == 1 and exists("pod", pod, namespace=namespace)
    session.delete()


def test_a_spare_pod_goes_to_one_of_two_claims(own, kept, proxy, namespace):
    def change_first(*change):
        def step(request):
            patched.append(request.path.split("/")[-1])
            kubectl(change[0], "--overwrite", "-n", namespace, "pod", patched[-1], change[1])

        return step

    patched = []
    own.flags.append("--pool=1")
    try:
        own.restart().wait_for_pool()
        proxy.faults["PATCH"] = iter([change_first("annotate", "note=harmless")])
        with own.create() as session:
            assert pod_of(session, namespace) == patched[0]
        assert proxy.statuses("PATCH") == [409, 200]
        own.wait_for_pool()
        proxy.faults["PATCH"] = iter([change_first("label", "cellgate/state=claimed")])
        with own.create() as session:
            assert pod_of(session, namespace) != patched[1] and session.value("1") == 1
        assert proxy.statuses(f"PATCH .*{patched[1]}") == [409]
    finally:
        own.flags.pop()
        own.restart()


def test_a_template_whose_image_was_never_pulled_gives_the_reason(own, kept, namespace):
    template = get("podtemplate", "unpullable")["template"]
    template["spec"]["containers"][0]["image"] += "-never"
    apply("PodTemplate", "never", namespace=namespace, template=template)
    own.config = "[template python3]\n[template never]\n"
    try:
        response = own.restart().post("/v1/sessions", json={"template": "never"})
        message = refusal(response, 503)["message"]
        assert "ImagePull" in message and "missing:test-never" in message
        assert kept.value("value") == "kept"
    finally:
        own.config = None
        own.restart()


def test_a_token_is_read_again_when_it_is_replaced(own, kept, proxy, namespace):
    first = (own.folder / "token").read_text().strip()
    issue_token(own, namespace, "second")
    kubectl("delete", "secret", "-n", namespace, "first")
    wait_for(
        lambda: not kubectl("get", "--raw=/api", "--token", first, check=False),
        "the token to expire",
    )
    assert own.tenant("rotated").get("/v1/sessions").ok


def test_records_are_read_in_pages_even_if_a_page_expires(own, kept, proxy):
    tenants = at_once(lambda _: own.tenant("many"), range(120))
    order = own.call("GET", "/v1/tokens")
    proxy.faults["secrets.*continue="] = iter([410])
    own.restart()
    assert proxy.statuses(r"GET .*/secrets\?limit") == [200, 410, 200, 200]
    assert all(tenant.get("/v1/sessions").ok for tenant in tenants)
    assert [each["id"] for each in own.call("GET", "/v1/tokens")["tokens"]] == [
        each["id"] for each in order["tokens"]
    ]
    assert kept.value("value") == "kept"


def test_a_replica_that_cannot_renew_the_lease_stops(own, kept, proxy):
    proxy.faults["leases"] = iter(lambda: 500, None)
    assert own.process.wait(WAIT_S) == 1 and "lost the Lease" in own.log
    proxy.faults.clear()
    own.start()
    assert kept.value("value") == "kept"
