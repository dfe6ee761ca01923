"""The /v1 door: what it takes, what it refuses, and how it streams."""

import json
import uuid

import pytest
from harness import refusal, wait_for

SPIN = "print('begun', flush=True)\nwhile True: pass"
NDJSON, SSE = "application/x-ndjson", "text/event-stream"


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create() as made:
        yield made


def stream(client, path, code, accept=NDJSON):
    return client.post(path, json={"code": code}, headers={"Accept": accept}, stream=True)


def events(response):
    prefix = b"data: " if response.headers["Content-Type"].startswith(SSE) else b""
    for line in response.iter_lines(chunk_size=None):
        if line and not line.startswith(b":"):
            assert line.startswith(prefix)
            yield json.loads(line[len(prefix) :])


@pytest.mark.parametrize(
    "body, code, named",
    [
        (b'{"code": "1"', "invalid_json", "ends too soon"),
        (b"{'code': '1'}", "invalid_json", "after 1 bytes"),
        (b'{"code": "1"} {}', "invalid_json", "goes wrong"),
        (b"code=1", "invalid_json", "not JSON"),
        pytest.param(b"[" * 1_000_000, "invalid_json", "nested", id="deep"),
        (b'["1"]', "invalid_request", "object"),
        (b"", "invalid_request", '"code"'),
        (b'{"code": null}', "invalid_request", '"code"'),
        (b'{"code": 1}', "invalid_request", '"code"'),
        (b'{"code": "1", "timeout": "5"}', "invalid_request", '"timeout"'),
        (b'{"code": "1", "timeout": -1}', "invalid_request", '"timeout"'),
        (b'{"code": "1", "timeout": 1e999}', "invalid_request", '"timeout"'),
        (b'{"code": "1", "stdin": "a"}', "invalid_request", '"stdin"'),
        (b'{"code": "1", "stdin": ["a", 1]}', "invalid_request", '"stdin"'),
        (b'{"code": "1", "timout": 5}', "unknown_field", '"timout"'),
        (b'{"code": "1", "a\\u0000\xff": 5}', "unknown_field", '"a'),
    ],
)
def test_a_bad_cell_request_is_explained(gateway, shared, body, code, named):
    for path in (f"{shared.path}/execute", "/execute"):
        error = refusal(gateway.post(path, data=body), 400)
        assert error["code"] == code
        assert named in error["message"]


@pytest.mark.parametrize(
    "action, body, named",
    [
        ("execute", {"code": "1", "wait": 0}, "wait"),
        ("fork", {"count": 0}, "count"),
        ("fork", {"count": 101}, "count"),
        ("fork", {"count": 1.5}, "count"),
        ("rollback", {}, "snapshot"),
        ("rollback", {"snapshot": "x" * 1000}, "snapshot"),
        ("snapshots", {"nmae": "a"}, "nmae"),
        ("restart", {"force": True}, "force"),
    ],
)
def test_a_bad_field_of_an_action_is_named(gateway, shared, action, body, named):
    error = refusal(gateway.post(f"{shared.path}/{action}", json=body), 400)
    assert f'"{named}"' in error["message"]


@pytest.mark.parametrize(
    "body, named",
    [
        ({"limit": {}}, "limit"),
        ({"limits": {"memory": 1}}, "memory"),
        ({"limits": {"memory_mb": "1"}}, "memory_mb"),
        ({"env": {"A": 1}}, "env"),
        ({"metadata": []}, "metadata"),
        ({"ttl": -1}, "ttl"),
    ],
)
def test_a_bad_field_of_a_new_session_is_named(gateway, body, named):
    assert named in refusal(gateway.post("/v1/sessions", json=body), 400)["message"]


@pytest.mark.parametrize(
    "body, result",
    [
        (b'\xef\xbb\xbf{"code": "6 * 7"}\r\n', "42"),
        (b'{"code": "ord(\'\\ud83d\')"}', "65533"),
        (b'{"code": "ord(\'\xff\')"}', "65533"),
        (b'{"code": "ord(\'\\ud83d\\ude00\')"}', "128512"),
        (b'{"code": "1", "code": "2", "timeout": 0, "stdin": null}', "2"),
        (b'{"code": "len(input())", "stdin": ["a\\u0000b"]}', "3"),
    ],
)
def test_json_as_clients_write_it_is_read_whatever_its_type(gateway, shared, body, result):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = gateway.post(f"{shared.path}/execute", data=body, headers=headers)
    assert response.json()["result"] == result


def test_metadata_that_jansson_refuses_comes_back_whole(gateway):
    deep = "[" * 3000 + "]" * 3000
    metadata = f'{{"n":{2**70},"a\\u0000b":0.10,"deep":{deep}}}'
    response = gateway.post("/v1/sessions", data=f'{{"metadata":{metadata}}}')
    assert response.status_code == 201, response.text
    try:
        assert metadata in gateway.get(response.headers["Location"]).text
    finally:
        assert gateway.delete(response.headers["Location"]).status_code == 204


@pytest.mark.parametrize("id", [str(uuid.UUID(int=1)), "..%2F..", "%FF%0A", "x" * 5000], ids=len)
def test_an_unknown_id_is_a_404(gateway, shared, id):
    for method, path, code in [
        ("GET", f"/v1/sessions/{id}", "session_not_found"),
        ("DELETE", f"/v1/sessions/{id}", "session_not_found"),
        ("POST", f"/v1/sessions/{id}/execute", "session_not_found"),
        ("GET", f"{shared.path}/executions/{id}", "execution_not_found"),
        ("POST", f"{shared.path}/executions/{id}/cancel", "execution_not_found"),
        ("GET", f"/v1/snapshots/{id}", "snapshot_not_found"),
        ("GET", f"/v1/{id}", "not_found"),
    ]:
        assert refusal(gateway.request(method, path), 404)["code"] == code


def test_nul_does_not_end_a_path_early(gateway, shared):
    assert "%00" in refusal(gateway.get(f"{shared.path}%00x"), 400)["message"]


def test_a_wrong_method_is_told_the_right_ones(gateway):
    response = gateway.put("/v1/sessions")
    assert refusal(response, 405)["code"] == "method_not_allowed"
    assert response.headers["Allow"] == "POST, GET"
    head = gateway.request("HEAD", "/healthz/")
    assert (head.status_code, head.content) == (200, b"")


def test_only_the_whole_token_in_the_header_is_taken(gateway):
    nobody, token = gateway.client(None), gateway.token
    for header in (f"Bearer {token}", f"token {token}", f"bearer  {token} "):
        assert nobody.get("/v1/info", headers={"Authorization": header}).status_code == 200
    for header in ("", "Bearer", token, f"Basic {token}", f"token {token[:-1]}", f"token {token}0"):
        response = nobody.get("/v1/info", headers={"Authorization": header})
        assert refusal(response, 401)["code"] == "unauthorized"
        assert response.headers["WWW-Authenticate"] == "Bearer"
    assert nobody.get("/v1/info", params={"token": token}).status_code == 401


def test_pages_miss_nothing_when_their_sessions_are_deleted(gateway):
    tenant = gateway.tenant("pages")
    made = [tenant.create().id for _ in range(3)]
    whole = tenant.call("GET", "/v1/sessions?limit=3")
    assert ([each["id"] for each in whole["sessions"]], whole["next"]) == (made, None)
    seen, query = [], {"limit": 1}
    for _ in made:
        page = tenant.get("/v1/sessions", params=query).json()
        seen += [each["id"] for each in page["sessions"]]
        tenant.call("DELETE", f"/v1/sessions/{seen[-1]}", status=204)
        query["after"] = page["next"]
    assert (seen, query["after"]) == (made, None)


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=1001", "limit=1x", "limit", "after=1", "page=2"]
)
def test_a_bad_query_is_named(gateway, query):
    assert query.split("=")[0] in refusal(gateway.get(f"/v1/sessions?{query}"), 400)["message"]


@pytest.mark.parametrize(
    "fields, status, output",
    [
        ({"code": "print('a'); print('b'); 6 * 7"}, "ok", "a\nb\n42"),
        ({"code": "print('a'); 1 / 0"}, "error", "Error: division by zero"),
        ({"code": SPIN, "timeout": 0.2}, "timeout", "Error: Execution timed out"),
        ({"code": "import os; print(os.getenv('A'))", "env": {"A": "é"}}, "ok", "é\n"),
    ],
)
def test_a_one_shot_has_its_output_and_leaves_no_session(gateway, fields, status, output):
    tenant = gateway.tenant("once")
    result = tenant.call("POST", "/execute", fields)
    assert (result["status"], result["output"]) == (status, output)
    assert result["execution_count"] == 1
    wait_for(lambda: not tenant.sessions(), "the session to go")


def test_a_one_shot_streams_too(gateway):
    *earlier, last = events(stream(gateway, "/execute", "print(1); 2"))
    assert {"stdout", "execute_result"} <= {event["type"] for event in earlier}
    assert (last["type"], last["output"]) == ("result", "1\n2")


@pytest.mark.parametrize("accept", [NDJSON, SSE])
def test_events_come_as_they_happen_and_end_with_the_result(gateway, shared, accept):
    with stream(gateway, f"{shared.path}/execute", SPIN, f"text/html, {accept};q=0.9") as response:
        assert response.headers["Content-Type"] == f"{accept}; charset=utf-8"
        coming = events(response)
        accepted = next(coming)
        assert accepted["type"] == "accepted"
        assert next(each for each in coming if each["type"] == "stdout")["text"].startswith("begun")
        shared.act("interrupt")
        *earlier, last = coming
    assert "KeyboardInterrupt" in [event.get("ename") for event in earlier]
    assert (last.pop("type"), last["status"]) == ("result", "interrupted")
    assert last == shared.execution(accepted["id"])


def test_a_reader_that_falls_behind_is_told_and_still_gets_the_result(gateway, shared):
    code = "for _ in range(40): print('x' * 2**20, flush=True)"
    with stream(gateway, f"{shared.path}/execute", code) as response:
        shared.run("1")  # It runs after the flood, of which nothing has been read.
        *earlier, last = map(json.loads, response.content.splitlines())
    assert sum(event["events"] for event in earlier if event["type"] == "dropped") > 0
    assert 2**24 <= sum(len(event.get("text", "")) for event in earlier) < 40 * 2**20
    assert (last["type"], last["status"], last["truncated"]) == ("result", "ok", True)


def test_a_cell_that_is_not_waited_for_can_be_polled_and_cancelled(gateway, shared):
    running = shared.begin("while True: pass")
    response = gateway.post(f"{shared.path}/execute", json={"code": "ran = 1", "wait": False})
    assert response.status_code == 202
    assert gateway.call("GET", response.headers["Location"])["status"] == "queued"
    gateway.call("POST", response.headers["Location"] + "/cancel")
    assert shared.finish(response.json()["id"])["status"] == "interrupted"
    assert shared.execution(running)["status"] == "running"
    shared.act(f"executions/{running}/cancel")
    assert shared.finish(running)["status"] == "interrupted"
    assert shared.act(f"executions/{running}/cancel")["stdout"] == "begun\n"
    assert not shared.value("'ran' in dir()")


def test_a_client_that_leaves_cancels_its_own_cell_only(gateway, shared):
    path = f"{shared.path}/execute"
    with stream(gateway, path, SPIN) as first:
        coming = events(first)
        running = next(coming)["id"]
        next(each for each in coming if each["type"] == "stdout")
        with stream(gateway, path, "left = 1") as second:
            queued = next(events(second))["id"]
        assert shared.finish(queued)["status"] == "interrupted"
        assert shared.execution(running)["status"] == "running"
    result = shared.finish(running)
    assert (result["status"], result["state_lost"]) == ("interrupted", False)
    assert not shared.value("'left' in dir()")
