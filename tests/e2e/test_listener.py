"""The listener: limits, slow clients, TLS, browsers, proxies and its end."""

import contextlib
import http.client
import json
import os
import select
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import websocket
from harness import CELLGATE, WAIT_S, refusal, wait_for

MIB = 1 << 20
CAP = 8
SPARE_CONNECTIONS = 64
PAGE = "https://app.example"
SPIN = json.dumps({"code": "while True: pass", "timeout": 0})


def connect(client):
    return socket.create_connection(("127.0.0.1", urlsplit(client.url).port), WAIT_S)


def head(client, line, *headers):
    lines = [f"{line} HTTP/1.1", f"Authorization: Bearer {client.token}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def send(client, line, *headers, body=""):
    connection = connect(client)
    length = [f"Content-Length: {len(body)}"] if body else []
    connection.sendall(head(client, line, *headers, *length) + body.encode())
    return connection


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def is_closed(connection, wait_s=0):
    """For a connection that is owed no answer."""
    if not select.select([connection], [], [], wait_s)[0]:
        return False
    with contextlib.suppress(ConnectionResetError):
        assert connection.recv(1000) == b""
    return True


def unread_bytes(gateway):
    """What the system still holds for the gateway's connections, at either end."""
    port = f":{urlsplit(gateway.url).port:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = [row[4] for row in rows if row[1].endswith(port) or row[2].endswith(port)]
    return sum(int(size, 16) for each in queues for size in each.split(":"))


def hold(client, session):
    """A connection whose cell has been accepted, and never ends."""
    connection = send(
        client, f"POST {session.path}/execute", "Accept: application/x-ndjson", body=SPIN
    )
    received = b""
    while b"accepted" not in received:
        received += connection.recv(1) or pytest.fail(f"Closed after {received}")
        assert b'"error"' not in received
    return connection


@pytest.fixture(scope="module")
def small(module_gateway):
    return module_gateway("--max-message-mb", 1, "--max-connections", CAP)


@pytest.fixture(scope="module")
def shared(small):
    with small.create() as made:
        yield made


@pytest.fixture(scope="module")
def public(module_gateway, certificate):
    """As it would be set up behind a proxy, for a web page."""
    made = module_gateway(
        config=f"tls_cert = {certificate}\ntls_key = {certificate.with_suffix('.key')}\n"
        f"base_path = team/gateway/\nallow_origin = {PAGE}/\nallow_hosts = gateway.example\n"
    )
    made.http.verify = str(certificate)
    return made


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_may_have_the_limit_and_no_more(small, shared, chunked):
    def post(size):
        body = b'{"code": "1"}'.ljust(size)
        return small.post(f"{shared.path}/execute", data=iter([body]) if chunked else body)

    assert post(MIB).json()["result"] == "1"
    for size in (MIB + 1, 40 * MIB):
        assert "max_message_mb" in refusal(post(size), 413)["message"]


def test_a_refusal_comes_before_the_body(small, shared):
    for client, path, size, status in [
        (small, "/execute", 2**40, 413),
        (small.client("wrong"), f"{shared.path}/execute", 10, 401),
    ]:
        with send(
            client, f"POST {path}", "Expect: 100-continue", f"Content-Length: {size}"
        ) as sent:
            assert sent.recv(12) == b"HTTP/1.1 %d" % status


def test_a_refusal_keeps_the_connection(small):
    with connect(small) as connection:
        connection.sendall(
            head(small.client("wrong"), "POST /execute", "Content-Length: 2") + b"{}"
        )
        assert b"unauthorized" in answer(connection).read()
        connection.sendall(head(small, "GET /v1/info"))
        assert answer(connection).status == 200


@pytest.mark.parametrize(
    "headers, status",
    [
        (["Content-Length: 2", "Content-Length: 3"], 400),
        (["Content-Length: 2", "Transfer-Encoding: chunked"], 400),
        (["Content-Length: -2"], 400),
        (["Content-Length : 2"], 400),
        (["Transfer-Encoding: gzip"], 400),
        (["Long: " + "x" * 70_000], 431),
    ],
)
def test_an_unclear_or_oversized_head_ends_the_connection(small, headers, status):
    with send(small, "POST /v1/sessions", *headers) as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 %d" % status)


def test_large_bodies_share_a_budget_that_small_ones_are_outside_of(start_gateway):
    gateway = start_gateway("--max-message-mb", 1)
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(send(gateway, "POST /execute", f"Content-Length: {MIB}"))
            for _ in range(9)
        ]
        for each in clients:
            each.sendall(b" " * (MIB - 1))
        # One of the nine has no room. Its answer waits for the end of its body.
        wait_for(lambda: not unread_bytes(gateway), "the bodies to be read")
        refusal(gateway.post("/execute", data=" " * MIB), 503)
        refusal(gateway.post("/execute", data=" " * 1000), 400)
        for each in clients:
            each.sendall(b" ")
        assert sorted(answer(each).status for each in clients) == [400] * 8 + [503]
    refusal(gateway.post("/execute", data=" " * MIB), 400)

    greedy, other = gateway.tenant("greedy"), gateway.tenant("other")
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            each = stack.enter_context(send(greedy, "POST /execute", f"Content-Length: {MIB}"))
            each.sendall(b" " * (MIB - 1))
        wait_for(lambda: not unread_bytes(gateway), "the bodies to be read")
        refusal(greedy.post("/execute", data=" " * MIB), 503)
        refusal(other.post("/execute", data=" " * MIB), 400)


def test_a_client_that_leaves_cancels_the_cell_that_it_waits_for(small, shared):
    with send(small, f"POST {shared.path}/execute", body=SPIN):
        shared.wait_for_state("busy")
    assert shared.run("1")["result"] == "1"


def test_a_session_whose_client_left_is_not_kept(small):
    tenant = small.tenant("hasty")
    send(tenant, "POST /v1/sessions").close()
    wait_for(lambda: "session.delete" in tenant.get("/v1/audit").text, "the session to go")
    assert not tenant.sessions()


def test_connections_have_a_cap_and_a_tenant_gets_half(small):
    tenant = small.tenant("greedy")
    with tenant.create() as session:
        with contextlib.ExitStack() as stack:
            for client, status in ((tenant, 429), (small, 503)):
                for _ in range(CAP // 2):
                    stack.enter_context(hold(client, session))
                response = client.get("/v1/info")
                assert refusal(response, status)["code"] == "too_many_connections"
                assert response.headers["Retry-After"] == "1"
            assert small.get("/healthz").status_code == 200
        wait_for(lambda: tenant.get("/v1/info").ok, "room")


def test_idle_connections_give_way_oldest_first(small, shared):
    with contextlib.ExitStack() as stack:
        working = stack.enter_context(hold(small, shared))
        idle = [stack.enter_context(connect(small)) for _ in range(2 * (CAP + SPARE_CONNECTIONS))]
        with send(small, "GET /v1/info") as connection:
            assert answer(connection).status == 200
        assert all(is_closed(each, WAIT_S) for each in idle[: CAP + SPARE_CONNECTIONS])
        assert not any(is_closed(each) for each in idle[-SPARE_CONNECTIONS:])
        shared.act("interrupt")
        assert any(b'"interrupted"' in line for line in working.makefile("rb"))


def test_revoking_a_token_cuts_its_requests(small):
    tenant = small.tenant("revoked")
    session = tenant.create()
    with hold(tenant, session) as connection:
        small.call("DELETE", f"/v1/tokens/{tenant.token_id}", status=204)
        assert b'"result"' not in connection.makefile("rb").read()
    wait_for(lambda: small.call("GET", session.path)["state"] == "idle", "the cell to end")


def test_slow_clients_are_cut_and_a_waiting_one_is_not(start_gateway):
    impatient = start_gateway("--client-timeout", 1)
    with impatient.create() as session, contextlib.ExitStack() as stack:
        waiting = stack.enter_context(send(impatient, f"POST {session.path}/execute", body=SPIN))
        silent, slow_head = (stack.enter_context(connect(impatient)) for _ in range(2))
        slow_head.sendall(b"GET /healthz HTTP/1.1\r\nLong: ")
        slow_body = stack.enter_context(send(impatient, "POST /execute", "Content-Length: 999999"))

        def drip(connection):
            with contextlib.suppress(ConnectionError):
                connection.sendall(b"x")
            return is_closed(connection)

        wait_for(lambda: all([drip(slow_head), drip(slow_body)]), "the slow clients to be cut")
        assert is_closed(silent, WAIT_S)
        # This one came last, so by its end the waiting one is well past the deadline.
        assert is_closed(stack.enter_context(connect(impatient)), WAIT_S)
        session.act("interrupt")
        assert json.load(answer(waiting))["status"] == "interrupted"

        flood = json.dumps({"code": "while True: print('x' * 9999)", "timeout": 0})
        stack.enter_context(
            send(impatient, f"POST {session.path}/execute", "Accept: text/event-stream", body=flood)
        )
        session.wait_for_state("busy")
        session.wait_for_state("idle")


def test_it_answers_without_descriptors_and_recovers(start_gateway):
    gateway, most = start_gateway(started=False), 512
    gateway.program = gateway.folder / "limited"
    gateway.program.write_text(f'#!/bin/sh\nulimit -n {most}\nexec "{CELLGATE}" "$@"\n')
    gateway.program.chmod(0o755)
    gateway.start().wait_for_pool()
    count = most - gateway.descriptors() + 24
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(send(gateway, "GET /healthz")) for _ in range(count)]
        assert [answer(each).status for each in clients] == [200] * count
        assert "http.cannot_accept" in gateway.log
    wait_for(lambda: gateway.descriptors() < most / 2, "the connections to close")
    assert gateway.call("POST", "/execute", {"code": "1"})["output"] == "1"


def test_everything_is_served_under_tls_and_the_base_path(public):
    assert public.url.startswith("https://") and public.url.endswith("/team/gateway")
    assert public.call("GET", "/openapi.json")["servers"] == [{"url": "/team/gateway"}]
    response = public.post("/v1/sessions")
    assert response.headers["Location"] == f"/team/gateway/v1/sessions/{response.json()['id']}"
    with public.sessions()[0] as session:
        content = os.urandom(3 * MIB)
        session.upload("data", content)
        assert session.download("data") == content
    root = public.url.removesuffix("/team/gateway")
    for path in ("/healthz", "/team/gatewayhealthz"):
        assert "/team/gateway/" in refusal(public.http.get(root + path), 404)["message"]
    with send(public, "GET /team/gateway/healthz") as plain, contextlib.suppress(ConnectionError):
        assert b"HTTP" not in plain.makefile("rb").read()


def test_a_websocket_carries_large_messages_under_tls(public, certificate):
    with public.create() as session:
        channel = websocket.create_connection(
            f"{public.url.replace('https', 'wss', 1)}/api/kernels/{session.id}/channels",
            header=public.headers,
            sslopt={"context": ssl.create_default_context(cafile=certificate)},
            http_no_proxy=["*"],
            skip_utf8_validation=True,
            timeout=WAIT_S,
        )
        with contextlib.closing(channel):
            text = os.urandom(MIB).hex()
            header = dict(msg_id="1", msg_type="execute_request", session="s", version="5.4")
            content = {"code": f"'{text}'", "silent": False}
            channel.send(json.dumps({"channel": "shell", "header": header, "content": content}))
            while (message := json.loads(channel.recv()))["msg_type"] != "execute_result":
                pass
            assert message["content"]["data"]["text/plain"] == repr(text)
            session.delete()
            while channel.recv_frame().opcode != websocket.ABNF.OPCODE_CLOSE:
                pass


def test_a_gateway_that_cannot_listen_says_why(start_gateway, certificate, small):
    own, other = certificate, certificate.with_name("other.key")
    for flags, words in [
        (["--tls-cert", own], "both tls_cert and tls_key"),
        (["--tls-cert", own, "--tls-key", other], "Cannot serve TLS"),
        (["--base-path", "/a b"], "plain path"),
        (["--listen", urlsplit(small.url).netloc], "already in use"),
    ]:
        gateway = start_gateway(*flags, started=False)
        gateway.spawn()
        assert gateway.process.wait(WAIT_S) > 0
        assert words in gateway.log


def test_only_an_allowed_page_may_read_answers(public, small):
    asking = {"Access-Control-Request-Method": "DELETE", "Access-Control-Request-Headers": "a, b"}
    nobody = public.client(None)
    nobody.http.verify = public.http.verify
    allowed = nobody.request("OPTIONS", "/v1/sessions/1", headers={"Origin": PAGE} | asking)
    assert allowed.status_code == 204
    assert allowed.headers["Access-Control-Allow-Methods"] == "DELETE"
    assert allowed.headers["Access-Control-Allow-Headers"] == "a, b"
    for client, status in ((public, 200), (nobody, 401)):
        response = client.get("/v1/info", headers={"Origin": PAGE})
        assert response.status_code == status
        assert response.headers["Access-Control-Allow-Origin"] == PAGE
        assert response.headers["Vary"] == "Origin"
    for client, origin in ((small, PAGE), (public, f"{PAGE}.example"), (public, "null")):
        refused = client.request("OPTIONS", "/v1/info", headers={"Origin": origin} | asking)
        assert refusal(refused, 403)["code"] == "origin_not_allowed"
        response = client.get("/v1/info", headers={"Origin": origin})
        assert "Access-Control-Allow-Origin" not in response.headers


def test_a_name_that_could_be_rebound_must_be_allowed(public, small):
    def status(client, host):
        return client.get("/healthz", headers={"Host": host}).status_code

    assert [status(small, each) for each in ("localhost:1", "[::1]:1")] == [200, 200]
    assert status(public, "Gateway.example:443") == 200
    assert status(public, "other.example") == status(small, "gateway.example") == 403


def test_a_stop_answers_those_who_wait_and_waits_for_nobody(start_gateway):
    gateway = start_gateway()
    session = gateway.create()
    with contextlib.ExitStack() as stack:
        waiting = stack.enter_context(send(gateway, f"POST {session.path}/execute", body=SPIN))
        session.wait_for_state("busy")
        streaming = stack.enter_context(hold(gateway, session))
        stack.enter_context(connect(gateway))
        stack.enter_context(send(gateway, "POST /execute", "Content-Length: 9"))
        stack.enter_context(send(gateway, f"PUT {session.path}/files/a", "Content-Length: 9"))
        gateway.call("GET", "/healthz")
        gateway.stop()
        assert json.load(answer(waiting))["status"] in ("interrupted", "died")
        assert b'{"type":"result"' in streaming.makefile("rb").read()
    gateway.start()
