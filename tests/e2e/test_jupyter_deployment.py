"""Frontends behind TLS and a base path, and across restarts of the gateway."""

import socket
import ssl
from urllib.parse import urlsplit

import pytest
import websocket
from frontend import (
    Socket,
    confine_jupyter,
    install,
    kernel,
    of_type,
    output,
    printed,
    wait_until_gone,
)
from harness import Session, refusal

PAGE = "https://app.example"


@pytest.fixture(scope="module")
def public(module_gateway, certificate):
    made = module_gateway(
        config=f"tls_cert = {certificate}\ntls_key = {certificate.with_suffix('.key')}\n"
        f"base_path = /team/gateway\nallow_origin = {PAGE}\nzeromq = no\n"
    )
    made.http.verify = str(certificate)
    return made


def test_websockets_obey_tls_the_base_path_and_the_origins(public, certificate):
    trust = {"sslopt": {"ca_certs": str(certificate)}}
    created = public.post("/api/kernels", headers={"Origin": PAGE})
    assert created.headers["Access-Control-Allow-Origin"] == PAGE
    assert created.headers["Location"] == f"/team/gateway/api/kernels/{created.json()['id']}"
    logo = public.call("GET", "/api/kernelspecs/python3")["resources"]["logo-32x32"]
    assert logo == "/team/gateway/kernelspecs/python3/logo-32x32.png"
    with Session(public, created.json()["id"]) as session:
        with Socket(session, origin=PAGE, **trust) as client:
            answers = client.run(f"print('y' * 5_000_000) # {'x' * 500_000}")
            assert printed(answers) == "y" * 5_000_000 + "\n"
            with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
                Socket(session, origin="https://elsewhere.example", **trust)
            with pytest.raises(ssl.SSLCertVerificationError):
                Socket(session)
            outside = public.url.replace("https", "wss").removesuffix("/team/gateway")
            with pytest.raises(websocket.WebSocketBadStatusException, match="404"):
                websocket.create_connection(
                    f"{outside}/api/kernels/{session.id}/channels",
                    header=public.headers,
                    http_no_proxy=["*"],
                    **trust,
                )
            assert (
                refusal(public.post(f"{session.path}/connection"), 403)["code"] == "zeromq_disabled"
            )
            session.delete()
            assert client.closing().code == 1000


def test_clients_outlast_a_restart_of_the_gateway(public, certificate, monkeypatch, tmp_path):
    confine_jupyter(monkeypatch, tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    public.flags = ["--listen", urlsplit(public.url).netloc]
    install(public, "--linger", 1)
    document = public.call("POST", "/api/sessions", {"path": "a.ipynb", "type": "notebook"}, 201)
    session = Session(public, document["kernel"]["id"])
    trust = {"sslopt": {"ca_certs": str(certificate)}}
    with session, kernel() as (manager, bridged), Socket(session, **trust) as before:
        (own,) = [each for each in public.sessions() if each.id != session.id]
        output(bridged, f"text = '{'x' * 2_000_000}'")
        before.run("x = 42")
        public.restart()
        assert before.closing().code == 1012
        assert output(bridged, "print(text)") == "x" * 2_000_000 + "\n"
        with Socket(session, name=before.name, **trust) as after:
            assert of_type(after.run("x"), "execute_result")[0]["data"]["text/plain"] == "42"
        again = public.call("GET", f"/api/sessions/{document['id']}")
        assert (again["path"], again["kernel"]["id"]) == ("a.ipynb", session.id)
        manager.provisioner.process.kill()
        wait_until_gone(own)


def test_zeromq_ports_come_from_the_configured_range(start_gateway):
    for first in range(20000, 30000, 5):
        try:
            held = [socket.create_server(("127.0.0.2", first + i)) for i in range(5)]
            break
        except OSError:
            continue
    ports = ["--zeromq-ports", f"{first}-{first + 4}"]
    gateway = start_gateway("--zeromq-address", "127.0.0.2", "--zeromq-host", "gw.example", *ports)
    session = gateway.create()
    assert "zeromq_ports" in refusal(gateway.post(f"{session.path}/connection"), 503)["message"]
    for each in held:
        each.close()
    file = session.act("connection")
    assert file["ip"] == "gw.example"
    assert {file[name] for name in file if name.endswith("_port")} == set(range(first, first + 5))
    socket.create_connection(("127.0.0.2", file["hb_port"])).close()
