"""Jupyter's REST API."""

import datetime
import subprocess
import uuid

import pytest
from frontend import wait_until_gone
from harness import Session, at_once
from snippets import blocks


def error(response, status):
    assert response.status_code == status, response.text
    assert {"message", "reason"} <= set(response.json())
    return response.json()["message"]


def open_document(client, path, **kernel):
    body = {"path": path, "name": "a name", "type": "notebook", "kernel": kernel}
    return client.call("POST", "/api/sessions", body, 201)


def test_the_server_describes_itself(gateway, session):
    assert gateway.call("GET", "/api")["version"].startswith("2.")
    status = gateway.call("GET", "/api/status?1712345678901")
    assert status["kernels"] == len(gateway.sessions())
    assert status["started"] < session.describe()["created_at"] <= status["last_activity"]


def test_templates_are_the_kernelspecs(gateway):
    listed = gateway.call("GET", "/api/kernelspecs?user=someone")
    model = listed["kernelspecs"][listed["default"]]
    assert model == gateway.call("GET", "/api/kernelspecs/python3")
    assert (model["name"], model["spec"]["language"]) == ("python3", "python")
    assert model["spec"]["argv"] and model["spec"]["display_name"]
    assert model["spec"]["metadata"]["debugger"]
    logo = gateway.get(model["resources"]["logo-64x64"])
    assert (logo.headers["Content-Type"], logo.content[:4]) == ("image/png", b"\x89PNG")
    assert "cobol" in error(gateway.get("/api/kernelspecs/cobol"), 404)
    for file in ("kernel.json", "..%2Fpython3%2Flogo-64x64.png", "none.png"):
        error(gateway.get(f"/kernelspecs/python3/{file}"), 404)


def test_a_kernel_is_a_session(gateway):
    env = {"KERNEL_USERNAME": "é", "KERNEL_WORKING_DIR": "/on/the/client"}
    response = gateway.post("/api/kernels", json={"name": "python3", "env": env, "path": "x"})
    model = response.json()
    path = f"/api/kernels/{uuid.UUID(model['id'])}"
    assert (response.status_code, response.headers["Location"]) == (201, path)
    assert (model["name"], model["execution_state"], model["connections"]) == ("python3", "idle", 0)
    datetime.datetime.strptime(model["last_activity"], "%Y-%m-%dT%H:%M:%S.%fZ")
    assert model in gateway.call("GET", "/api/kernels")
    assert gateway.call("GET", path) == model, "polling is not activity"

    with Session(gateway, model["id"]) as session:
        session.run("import os")
        assert session.value("os.environ['KERNEL_USERNAME'], os.getcwd()") == ["é", "/workspace"]
        cell = session.begin("while True: pass")
        assert gateway.call("GET", path)["execution_state"] == "busy"
        gateway.call("POST", f"{path}/interrupt", {}, 204)
        assert session.finish(cell)["status"] == "interrupted"
        assert gateway.call("POST", f"{path}/restart", {})["id"] == session.id
        assert session.execute("os")["error"]["ename"] == "NameError"
        gateway.call("DELETE", path, status=204)
    for method, end in [("GET", ""), ("DELETE", ""), ("POST", "/interrupt"), ("POST", "/restart")]:
        error(gateway.request(method, path + end), 404)


def test_a_paused_kernel_is_idle_and_can_be_restarted(gateway, session):
    path = f"/api/kernels/{session.id}"
    session.run("import os")
    session.act("pause")
    assert gateway.call("GET", path)["execution_state"] == "idle"
    assert gateway.call("POST", f"{path}/restart", {})["id"] == session.id
    assert session.execute("os")["error"]["ename"] == "NameError"


@pytest.mark.parametrize(
    "path, body, status, named",
    [
        ("kernels", '{"name": "cobol"}', 404, "python3"),
        ("kernels", '{"name": 3}', 400, "name"),
        ("kernels", '{"env": {"KERNEL_X": 1}}', 400, "KERNEL_X"),
        ("kernels", '{"linger": -1}', 400, "linger"),
        ("kernels", "[]", 400, "object"),
        ("kernels", "{", 400, "JSON"),
        ("sessions", "", 400, "path"),
        ("sessions", '{"path": "a"}', 400, "type"),
        ("sessions", '{"path": "a\\u0000", "type": "x"}', 400, "NUL"),
        ("sessions", '{"path": "a", "type": "x", "kernel": {"name": "cobol"}}', 501, "cobol"),
        ("sessions", '{"path": "a", "type": "x", "kernel": {"id": "none"}}', 404, "none"),
    ],
)
def test_a_bad_request_starts_nothing(gateway, path, body, status, named):
    before = len(gateway.sessions())
    assert named in error(gateway.post(f"/api/{path}", data=body), status)
    assert len(gateway.sessions()) == before


def test_the_token_may_be_in_the_query(gateway):
    stranger = gateway.client(None)
    error(stranger.get("/api/kernels"), 401)
    error(stranger.get("/api/kernels?token=wrong"), 401)
    assert stranger.get(f"/api/kernels?token={gateway.token}").status_code == 200
    # Anything else would make VS Code ask for a password.
    assert stranger.get("/tree?").status_code == 404


def test_a_path_has_one_document_however_many_ask_at_once(gateway):
    before = len(gateway.sessions())
    models = at_once(lambda _: open_document(gateway, "é/one.ipynb"), range(2))
    assert len({(each["id"], each["kernel"]["id"]) for each in models}) == 1
    assert len(gateway.sessions()) == before + 1
    gateway.call("DELETE", f"/api/sessions/{models[0]['id']}", status=204)
    wait_until_gone(Session(gateway, models[0]["kernel"]["id"]))
    error(gateway.get(f"/api/sessions/{models[0]['id']}"), 404)


def test_a_document_can_be_renamed_and_given_another_kernel(gateway, session):
    model = open_document(gateway, "old.ipynb", name="python3")
    path = f"/api/sessions/{model['id']}"
    renamed = gateway.call("PATCH", path, {"path": "new.ipynb"})
    assert renamed == model | {"path": "new.ipynb", "notebook": renamed["notebook"]}
    error(gateway.request("PATCH", path, json={"path": "x", "kernel": {"name": "cobol"}}), 501)
    assert gateway.call("GET", path) == renamed
    moved = gateway.call("PATCH", path, {"kernel": {"id": session.id}})
    assert (moved["path"], moved["kernel"]["id"]) == ("new.ipynb", session.id)
    wait_until_gone(Session(gateway, model["kernel"]["id"]))
    other = open_document(gateway, "other.ipynb", id=session.id)
    ours = {model["id"], other["id"]}
    assert ours <= {each["id"] for each in gateway.call("GET", "/api/sessions")}
    session.delete()
    assert not ours & {each["id"] for each in gateway.call("GET", "/api/sessions")}


def test_the_manual_gives_an_agents_session_a_path(gateway, session):
    (script,) = (each for each in blocks("frontends.md", "sh") if "agent.ipynb" in each)
    subprocess.run(
        ["bash", "-ec", script], env=gateway.environment | {"ID": session.id}, check=True
    )
    listed = {each["path"]: each["kernel"]["id"] for each in gateway.call("GET", "/api/sessions")}
    assert listed["agent.ipynb"] == session.id


def test_tenants_have_their_own_kernels_and_paths(gateway):
    one, two = gateway.tenant("rest-one"), gateway.tenant("rest-two")
    model = open_document(one, "Untitled.ipynb")
    kernel = model["kernel"]["id"]
    with Session(one, kernel):
        assert two.call("GET", "/api/kernels") == two.call("GET", "/api/sessions") == []
        assert two.call("GET", "/api/status")["kernels"] == 0
        for method in ("GET", "PATCH", "DELETE"):
            error(two.request(method, f"/api/sessions/{model['id']}"), 404)
        body = {"path": "x", "type": "notebook", "kernel": {"id": kernel}}
        error(two.post("/api/sessions", json=body), 404)
        with Session(gateway, open_document(gateway, "Untitled.ipynb")["kernel"]["id"]) as own:
            assert own.id != kernel
