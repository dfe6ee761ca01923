"""Every route of every door, tried with no token, a wrong one and another tenant's.

A new route needs a row in ROUTES. The row says what another tenant gets:

    public    it needs no token
    admin     403
    open      an answer, which shows nothing of the owner's
    a status  that refusal, for the row names something of the owner's
"""

import json
import re
import struct
import subprocess
import uuid
from types import SimpleNamespace

import pytest
from harness import BUILD

SECRET = "the-owners-secret"
S = "/v1/sessions/{id}"
CELL = {"code": "x = 0"}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
NOTEBOOK = {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": []}
DOCUMENT = {"path": SECRET + "-{id}.ipynb", "type": "notebook", "kernel": {"id": "{id}"}}
IN_SANDBOX = ("/execute", "/contexts", "/health", "/files", "/filesystem.", "/process.")

# Door, method, pattern with any query, what another tenant gets, and perhaps a body. The owner
# makes the same calls in this order, so those that destroy come last.
ROUTES = [
    ("http", "GET", "/healthz", "public"),
    ("http", "GET", "/openapi.json", "open"),
    ("http", "GET", "/metrics", "admin"),
    ("http", "GET", "/v1/info", "open"),
    ("http", "GET", "/v1/templates", "open"),
    ("http", "GET", "/v1/usage", "open"),
    ("http", "GET", "/v1/tokens", "admin"),
    ("http", "POST", "/v1/tokens", "admin", {"tenant": "owner"}),
    ("http", "DELETE", "/v1/tokens/{token_id}", "admin"),
    ("http", "GET", "/v1/audit", "open"),
    ("http", "GET", "/v1/audit?session={id}", "open"),
    ("http", "GET", "/v1/audit/verify", "admin"),
    ("http", "POST", "/execute", "open", {"code": "import os; os.listdir()"}),
    ("http", "GET", "/v1/sessions", "open"),
    ("http", "POST", "/v1/sessions", 404, {"snapshot": "{snapshot}"}),
    ("http", "GET", "/v1/snapshots", "open"),
    ("http", "GET", "/v1/snapshots/{snapshot}", 404),
    ("http", "POST", "/v1/notebooks/run", 404, {"notebook": NOTEBOOK, "session": "{id}"}),
    ("http", "GET", S, 404),
    ("http", "POST", S + "/execute", 404, CELL),
    ("http", "GET", S + "/executions/{eid}", 404),
    ("http", "POST", S + "/executions/{eid}/cancel", 404),
    ("http", "POST", S + "/commands", 404, {"command": "true"}),
    ("http", "GET", S + "/files/{path...}", 404),
    ("http", "PUT", S + "/files/{path...}", 404),
    ("http", "DELETE", S + "/files/{path...}", 404),
    ("http", "GET", S + "/notebook", 404),
    ("http", "POST", S + "/connection", 404),
    ("http", "DELETE", S + "/connection", 404),
    ("http", "POST", S + "/interrupt", 404),
    ("http", "POST", S + "/fork", 404),
    ("http", "POST", S + "/snapshots", 404),
    ("http", "POST", S + "/pause", 404),
    ("http", "POST", S + "/hibernate", 404),
    ("http", "POST", S + "/resume", 404),
    ("http", "POST", S + "/rollback", 404, {"snapshot": "{snapshot}"}),
    ("http", "POST", S + "/restart", 404),
    ("jupyter", "GET", "/api", "open"),
    ("jupyter", "GET", "/api/status", "open"),
    ("jupyter", "GET", "/api/kernelspecs", "open"),
    ("jupyter", "GET", "/api/kernelspecs/{name}", "open"),
    ("jupyter", "GET", "/kernelspecs/{name}/{file}", "open"),
    ("jupyter", "GET", "/api/kernels", "open"),
    ("jupyter", "POST", "/api/kernels", "open"),
    ("jupyter", "GET", "/api/kernels/{id}", 404),
    ("jupyter", "GET", "/api/kernels/{id}/channels", 404),
    ("jupyter", "POST", "/api/kernels/{id}/interrupt", 404),
    ("jupyter", "POST", "/api/kernels/{id}/restart", 404),
    ("jupyter", "GET", "/api/sessions", "open"),
    ("jupyter", "POST", "/api/sessions", 404, DOCUMENT),
    ("jupyter", "GET", "/api/sessions/{id}", 404),
    ("jupyter", "PATCH", "/api/sessions/{id}", 404, {"name": "renamed"}),
    ("mcp", "POST", "/mcp?session={id}", 404, LIST_TOOLS),
    ("mcp", "DELETE", "/mcp", 404),
    ("e2b", "GET", "/sandboxes", "open"),
    ("e2b", "GET", "/v2/sandboxes", "open"),
    ("e2b", "GET", "/snapshots", "open"),
    ("e2b", "POST", "/sandboxes", 404, {"templateID": "{snapshot}"}),
    ("e2b", "POST", "/v2/sandboxes", 404, {"templateID": "{snapshot}"}),
    ("e2b", "GET", "/sandboxes/{id}", 404),
    ("e2b", "GET", "/sandboxes/{id}/metrics", 404),
    ("e2b", "POST", "/sandboxes/{id}/timeout", 404, {"timeout": 3600}),
    ("e2b", "POST", "/sandboxes/{id}/fork", 404, {}),
    ("e2b", "POST", "/sandboxes/{id}/snapshots", 404, {}),
    ("e2b", "POST", "/sandboxes/{id}/pause", 404, {}),
    ("e2b", "POST", "/sandboxes/{id}/connect", 404, {"timeout": 3600}),
    ("e2b", "POST", "/v2/sandboxes/{id}/connect", 404, {"timeout": 3600}),
    ("e2b", "GET", "/health", 502),
    ("e2b", "POST", "/execute", 502, CELL),
    ("e2b", "GET", "/contexts", 502),
    ("e2b", "POST", "/contexts", 502, {"language": "none"}),
    ("e2b", "POST", "/contexts/{context}/restart", 502),
    ("e2b", "DELETE", "/contexts/{context}", 502),
    ("e2b", "GET", "/files?path=kept", 502),
    ("e2b", "POST", "/files?path=kept", 502),
    *[
        ("e2b", "POST", f"/filesystem.Filesystem/{call}", 502, {"path": "kept"})
        for call in ("Stat", "ListDir", "MakeDir", "Move", "Remove")
    ],
    *[
        ("e2b", "POST", f"/process.Process/{call}", 502, {"process": {"pid": 1}})
        for call in ("List", "Start", "Connect", "SendInput", "SendSignal", "CloseStdin")
    ],
    *[
        ("e2b", "*", pattern, "open")
        for pattern in (
            "/filesystem.Filesystem/{method}",
            "/process.Process/{method}",
            "/default-templates",
            *(f"/{area}/{{rest...}}" for area in ("sandboxes", "templates", "volumes", "secrets")),
            *(f"/{area}/{{rest...}}" for area in ("v2/sandboxes", "v2/templates", "v3/templates")),
        )
    ],
]
DESTROYING = [
    ("http", "DELETE", "/v1/snapshots/{snapshot}", 404),
    ("e2b", "DELETE", "/templates/{snapshot}", 404),
    ("http", "DELETE", S, 404),
    ("jupyter", "DELETE", "/api/kernels/{id}", 404),
    ("jupyter", "DELETE", "/api/sessions/{id}", 404),
    ("e2b", "DELETE", "/sandboxes/{id}", 404),
]


def fill(value, names):
    if isinstance(value, dict):
        return {key: fill(each, names) for key, each in value.items()}
    if isinstance(value, str):
        return re.sub(r"\{(\w+)(\.\.\.)?\}", lambda match: names.get(match[1], "other"), value)
    return value


def attempt(client, row, names):
    door, method, pattern, _, *body = row
    if pattern.startswith("/api/sessions/"):
        names = names | {"id": names["document"]}
    headers = {"Mcp-Session-Id": names["conversation"]} if door == "mcp" else {}
    if door == "e2b" and pattern.startswith(IN_SANDBOX):
        headers["E2b-Sandbox-Id"] = names["id"]
    data = json.dumps(fill(*body, names)).encode() if body else b""
    if pattern in ("/process.Process/Start", "/process.Process/Connect"):
        data = struct.pack(">BI", 0, len(data)) + data
    return client.request(
        method.replace("*", "POST"),
        fill(pattern, names),
        data=data,
        headers=headers,
    )


def furnish(owner):
    """Gives the owner one of everything. Returns its session, and the names for the patterns."""
    session = owner.create(metadata={"note": SECRET})
    document = fill(DOCUMENT, {"id": session.id})
    greeting = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    return session, {
        "id": session.id,
        "eid": session.run(f"x = {SECRET!r}; open('kept', 'w').write(x); x")["id"],
        "snapshot": session.snapshot()["id"],
        "document": owner.call("POST", "/api/sessions", document, 201)["id"],
        "conversation": owner.post("/mcp", json=greeting).headers["Mcp-Session-Id"],
        "token_id": owner.token_id,
        "path": "kept",
        "name": "python3",
        "file": "logo-32x32.png",
    }


@pytest.fixture(scope="module")
def scene(module_gateway):
    gateway = module_gateway()
    owner, stranger = gateway.tenant("owner"), gateway.tenant("stranger")
    session, names = furnish(owner)
    return SimpleNamespace(**locals())


def test_the_table_has_every_route_of_the_program():
    listing = subprocess.check_output([BUILD / "tools/gateway_tool_routes"], text=True)
    assert {tuple(line.split()) for line in listing.splitlines()} == {
        (door, method, pattern.split("?")[0], who if who in ("public", "admin") else "tenant")
        for door, method, pattern, who, *_ in ROUTES + DESTROYING
    }


@pytest.mark.parametrize("token", [None, "wrong"])
def test_without_a_good_token_only_public_routes_answer(scene, token):
    nobody = scene.gateway.client(token)
    for row in ROUTES + DESTROYING:
        response = attempt(nobody, row, scene.names)
        assert response.status_code == (200 if row[3] == "public" else 401), (row, response.text)


def test_another_tenant_sees_and_changes_nothing(scene):
    private = [SECRET, scene.names["id"], scene.names["snapshot"], scene.names["token_id"]]
    made_up = {
        key: str(uuid.uuid4()) for key in ("id", "eid", "snapshot", "document", "conversation")
    }
    before = scene.session.describe()
    for row in ROUTES + DESTROYING:
        response, who = attempt(scene.stranger, row, scene.names), row[3]
        if who in ("public", "open"):
            assert response.ok or row[1] == "*", (row, response.text)
            assert not [each for each in private if each in response.text], row
            continue
        assert response.status_code == (403 if who == "admin" else who), (row, response.text)
        # The refusal is the one for a thing that does not exist.
        text = attempt(scene.stranger, row, scene.names | made_up).text
        for key, value in made_up.items():
            text = text.replace(value, scene.names[key])
        assert response.text == text, row

    own = scene.stranger.sessions()[0]
    response = scene.stranger.post(
        f"{own.path}/rollback", json={"snapshot": scene.names["snapshot"]}
    )
    assert response.status_code == 404
    assert scene.stranger.get(f"{own.path}/executions/{scene.names['eid']}").status_code == 404

    after = scene.session.describe()
    for field in ("last_activity", "expires_at", "connections"):
        assert after[field] == before[field]
    assert scene.session.value("x, open('kept').read()") == [SECRET, SECRET]
    scene.owner.call("GET", f"/v1/snapshots/{scene.names['snapshot']}")


def test_the_owner_is_not_refused_so(scene):
    """Else a row that is merely malformed would pass as a refusal."""
    owner = scene.gateway.tenant("second-owner")
    session, names = furnish(owner)
    for row in ROUTES:
        if isinstance(row[3], int):
            response = attempt(owner, row, names)
            assert response.status_code not in (401, 403, row[3]), (row, response.text)
    for row in DESTROYING:
        if "{snapshot}" in row[2]:
            names["snapshot"] = session.snapshot()["id"]
        else:
            session, names = furnish(owner)
        assert attempt(owner, row, names).status_code == 204, row
