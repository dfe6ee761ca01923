"""Tokens, quotas, usage and metrics."""

import contextlib
import re
import subprocess

import pytest
import requests
import websocket
from harness import WAIT_S, at_once, refusal

CONFIG = """
[tenant default]
max_sessions = 2
max_cpus = 0.5

[tenant lean]
max_sessions = 9
total_memory_mb = 600

[tenant cramped]
total_disk_mb = 100

[tenant slow]
requests_per_second = 0.01
request_burst = 3
"""


@pytest.fixture(scope="module")
def server(module_gateway):
    return module_gateway(config=CONFIG)


def usage_of(client, tenant):
    [found] = client.call("GET", f"/v1/usage?tenant={tenant}")["tenants"]
    return found


def test_the_verb_creates_lists_and_revokes_and_only_a_hash_is_kept(server):
    created = server.cli("token", "create", "verbs", "--name", "for \x1b[31m reports")
    token, id = created.stdout.strip(), created.stderr.split()[-1]
    tenant = server.client(token)
    assert tenant.sessions() == []
    listed = server.cli("token", "list").stdout
    assert re.search(rf"^{id} .* verbs +for \\u001[bB]\[31m reports$", listed, re.MULTILINE)
    assert token not in listed + server.cli("token", "list", "--json").stdout
    for path in (server.state_dir / "gateway").rglob("*"):
        assert not path.is_file() or token.encode() not in path.read_bytes(), path
    assert tenant.cli("token", "create", "other").returncode == 1
    assert server.cli("token", "create", "admin").returncode == 1
    assert server.cli("token", "revoke", id).returncode == 0
    refusal(tenant.get("/v1/sessions"), 401)
    assert "token list" in server.cli("token", "revoke", id).stderr


def test_revoking_ends_open_connections_but_no_other_tokens(server):
    leaked, kept = server.tenant("open"), server.tenant("open")
    with kept.create() as session:
        url = f"{server.url.replace('http', 'ws')}/api/kernels/{session.id}/channels"
        sockets = [
            websocket.create_connection(url, header=each.headers, timeout=WAIT_S)
            for each in (leaked, kept)
        ]
        stream = leaked.post(
            f"{session.path}/execute",
            json={"code": "print('begun', flush=True); __import__('time').sleep(600)"}
            | {"timeout": 600},
            headers={"Accept": "application/x-ndjson"},
            stream=True,
        )
        events = stream.iter_lines()
        assert any(b"begun" in event for event in events)
        server.call("DELETE", f"/v1/tokens/{leaked.token_id}", status=204)
        with contextlib.suppress(requests.exceptions.ChunkedEncodingError):
            assert len(list(events)) < 5
        with pytest.raises(websocket.WebSocketConnectionClosedException):
            while True:
                sockets[0].recv()
        session.act("interrupt")
        session.run("print('after' + 'wards')")
        while "afterwards" not in sockets[1].recv():
            continue
        sockets[1].close()


def test_the_session_quota_holds_against_a_race_and_for_forks(server):
    tenant = server.tenant("counted")
    answers = at_once(lambda _: tenant.post("/v1/sessions"), range(5))
    assert sorted(answer.status_code for answer in answers) == [201, 201, 429, 429, 429]
    assert (
        "max_sessions = 2" in refusal(tenant.post("/execute", json={"code": "1"}), 429)["message"]
    )
    first, second = tenant.sessions()
    second.delete()
    assert refusal(tenant.post(f"{first.path}/fork", json={"count": 2}), 429)
    assert first.describe()["limits"]["cpus"] == 0.5
    greedy = tenant.post("/v1/sessions", json={"limits": {"cpus": 0.6}})
    assert "limits.cpus" in refusal(greedy, 403)["message"]
    first.delete()


def test_only_sessions_that_are_awake_count_against_memory(server):
    tenant, limits = server.tenant("lean"), {"memory_mb": 400}
    with tenant.create(limits=limits) as first:
        first.run("kept = 7")
        full = tenant.post("/v1/sessions", json={"limits": limits})
        assert "total_memory_mb" in refusal(full, 429)["message"]
        first.act("hibernate")
        with tenant.create(limits=limits):
            assert "total_memory_mb" in refusal(tenant.post(f"{first.path}/resume"), 429)["message"]
            assert usage_of(tenant, "lean")["reserved"]["memory_mb"] == 400
        assert first.value("kept") == 7


def test_workspaces_and_snapshots_count_against_disk(server):
    tenant = server.tenant("cramped")
    with tenant.create() as session:
        assert session.describe()["limits"]["disk_mb"] == 100
        for path in ["/v1/sessions", f"{session.path}/snapshots"]:
            assert "total_disk_mb" in refusal(tenant.post(path), 429)["message"]


def test_the_rate_is_shared_by_a_tenants_tokens(server):
    one, other = server.tenant("slow"), server.tenant("slow")
    answers = [each.get("/v1/sessions") for each in (one, other, one, other)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert 1 <= int(answers[3].headers["Retry-After"]) <= 100
    assert server.tenant("quick").sessions() == []


def test_usage_and_tokens_outlive_sessions_and_the_gateway(server):
    tenant, revoked = server.tenant("metered"), server.tenant("metered")
    with tenant.create() as session:
        session.run("import time; start = time.process_time(); ballast = b'x' * (50 << 20)")
        session.run("while time.process_time() < start + 0.4: pass")
        session.upload("data", bytes(5 << 20))
        shown = tenant.call("GET", "/v1/usage")
        assert [each["tenant"] for each in shown["tenants"]] == ["metered"]
        [used] = [each["usage"] for each in shown["sessions"]]
        assert used["cpu_seconds"] > 0.2 and used["memory_mb"] > 50 and used["disk_mb"] >= 5
        assert server.tenant("nosy").call("GET", "/v1/usage?tenant=metered")["sessions"] == []
    server.call("DELETE", f"/v1/tokens/{revoked.token_id}", status=204)
    server.kill()
    server.start()
    refusal(revoked.get("/v1/usage"), 401)
    after = usage_of(tenant, "metered")
    assert (after["sessions"], after["deleted_sessions"], after["usage"]["memory_mb"]) == (0, 1, 0)
    assert after["usage"]["cpu_seconds"] >= used["cpu_seconds"]
    assert after["quota"] == {"max_sessions": 2, "max_cpus": 0.5}


def test_metrics_count_what_happened_and_satisfy_promtool(server):
    def sample(name):
        found = re.search(rf"^cellgate_{re.escape(name)} (\S+)$", server.get("/metrics").text, re.M)
        return float(found[1]) if found else 0

    names = [
        'cells_total{status="error"}',
        'cell_duration_seconds_bucket{door="http",le="+Inf"}',
        'failed_logins_total{door="http"}',
        'sessions{tenant="watched",state="idle"}',
    ]
    before = [sample(name) for name in names]
    with server.tenant("watched").create() as session:
        session.execute("1 / 0")
        server.client("wrong").get("/v1/sessions")
        assert [sample(name) - 1 for name in names] == before
        text = server.get("/metrics").text
    assert "cellgate_session_start_duration_seconds_count" in text
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_without_a_token_one_is_generated_and_kept(start_gateway):
    fresh = start_gateway(started=False)
    fresh.token = None
    fresh.env = {"CELLGATE_TOKEN": ""}
    fresh.start()
    fresh.token = (fresh.state_dir / "gateway/token").read_text().strip()
    assert fresh.restart().call("GET", "/v1/tokens") == {"tokens": []}
    assert fresh.token in fresh.stdout and fresh.token not in fresh.log
