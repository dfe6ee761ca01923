"""The audit log, its routes and `cellgate audit`."""

import contextlib
import hashlib
import json
import shutil
import subprocess

import pytest
import websocket
from harness import CELLGATE, WAIT_S, at_once, refusal, wait_for


@pytest.fixture(scope="module")
def server(module_gateway):
    return module_gateway("--log-level", "debug", "--audit-max-mb", 2)


@pytest.fixture(scope="module")
def red(server):
    return server.tenant("red")


@pytest.fixture(scope="module")
def box(red):
    with red.create(env={"API_KEY": "session-secret"}) as made:
        yield made


def records(client, **filters):
    found, after = [], 0
    while after is not None:
        page = client.get("/v1/audit", params=filters | {"after": after})
        assert page.status_code == 200, page.text
        found += page.json()["records"]
        after = page.json()["next"]
    return found


def folder(gateway):
    return gateway.state_dir / "gateway/audit"


def execute_over_websocket(session, code):
    """Returns the reply's content."""
    client = session.client
    url = f"{client.url.replace('http', 'ws')}/api/kernels/{session.id}/channels"
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "version": "5.3"}
    request = dict(channel="shell", header=header, parent_header={}, metadata={})
    opened = websocket.create_connection(f"{url}?token={client.token}", timeout=WAIT_S)
    with contextlib.closing(opened):
        opened.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
        while (message := json.loads(opened.recv()))["header"]["msg_type"] != "execute_reply":
            continue
    return message["content"]


def test_it_says_who_ran_what_through_which_door_and_how_it_ended(server, red, box):
    box.execute("'é' / 0")
    execute_over_websocket(box, "by_frontend = 1")
    server.call("POST", f"{box.path}/commands", {"command": "exit 3"})
    box.upload("notes.txt", b"x")
    wait_for(lambda: len(records(red, session=box.id, event="execute.end")) == 2, "both ends")
    found = records(red, session=box.id)
    assert found[0]["event"] == "session.create"
    by_code = {record.get("code"): record for record in found}
    for code, who in [
        ("'é' / 0", ("red", "http")),
        ("by_frontend = 1", ("red", "jupyter")),
        ("exit 3", ("admin", "http")),
    ]:
        assert (by_code[code]["actor"], by_code[code]["door"]) == who
        assert (by_code[code]["tenant"], by_code[code]["peer"]) == ("red", "127.0.0.1")
    assert by_code["by_frontend = 1"]["token_id"] == red.token_id
    ends = [record["details"]["status"] for record in found if record["event"] == "execute.end"]
    assert ends == ["error", "ok"]
    assert "notes.txt" in json.dumps(records(red, session=box.id, event="file"))


def test_a_tenant_reads_only_its_own_and_pages_are_complete(server, red, box):
    box.run("1")
    blue = server.tenant("blue")
    assert [record["event"] for record in records(blue)] == ["token.create"]
    assert records(blue, session=box.id) == records(blue, tenant="red") == []
    assert records(red, limit=2) == records(server, tenant="red") != []
    assert blue.cli("audit", "verify").returncode == 1


def test_times_filter_in_any_zone_and_bad_queries_are_named(server, box):
    box.run("1")
    last = records(server)[-1]
    assert records(server, since=last["time"]) == [last]
    assert last not in records(server, until=last["time"])
    assert last in records(server, since=last["time"].replace("Z", "+01:00"))
    assert records(server, since=last["time"].replace("Z", "-01:00")) == []
    for query in ["since=yesterday", "until=2026-13-01", "limit=0", "after=x", "sesion=1"]:
        assert query.split("=")[0] in refusal(server.get(f"/v1/audit?{query}"), 400)["message"]


def test_no_token_or_variable_is_in_the_audit_log_or_the_log(server, red, box):
    assert box.value("__import__('os').environ['API_KEY']") == "session-secret"
    assert box.execute("int(__import__('os').environ['API_KEY'])")["status"] == "error"
    box.act("commands", command="echo $KEY", env={"KEY": "command-secret"})
    execute_over_websocket(box, "1")
    kernel = red.call("POST", "/api/kernels", {"env": {"KERNEL_X": "kernel-secret"}}, 201)
    red.delete(f"/api/kernels/{kernel['id']}?token={red.token}")
    refusal(server.client("mistyped-secret").get("/v1/sessions"), 401)
    server.client(None).get("/api/kernels?token=query-secret")
    refusal(server.delete(f"/v1/tokens/{red.token}"), 404)
    key = box.act("connection")["key"]
    written = "".join(path.read_text() for path in folder(server).iterdir())
    assert "login.fail" in written and kernel["id"] in written
    for secret in ["-secret", red.token, server.token, key]:
        assert secret not in written + server.log


def test_the_verb_shows_and_follows(server, red, box):
    box.run("# \x1b[2J\nshown = 1")
    shown = red.cli("audit", "--session", box.id, "--event", "execute", "--since", "1h").stdout
    assert f" execute tenant=red session={box.id} actor=red " in shown
    assert "    | # ?[2J\n    | shown = 1\n" in shown
    command = [CELLGATE, "audit", "follow", "--json", "--since", records(red)[-1]["time"]]
    with subprocess.Popen(command, env=red.environment, stdout=subprocess.PIPE) as follower:
        first = json.loads(follower.stdout.readline())
        box.run("followed = 1")
        second = json.loads(follower.stdout.readline())
        assert (second["seq"], second["code"]) == (first["seq"] + 1, "followed = 1")
        follower.stdout.close()
        follower.wait(WAIT_S)


def test_a_flood_of_failed_logins_writes_next_to_nothing(server):
    stranger = server.client("wrong")
    at_once(lambda _: [refusal(stranger.get("/v1/info"), 401) for _ in range(50)], range(4))
    assert len(records(server, event="login.fail")) == 10


def test_the_chain_survives_retention_and_a_kill_and_shows_tampering(server, box, tmp_path):
    for _ in range(12):
        box.run(f"# {'x' * 200_000}")
    box.begin("cut_short = __import__('time').sleep(3)")
    server.kill()
    server.start()
    found = records(server)
    assert found[0]["seq"] > 1 and any("cut_short" in each.get("code", "") for each in found)
    verified = server.cli("audit", "verify")
    assert verified.returncode == 0, verified.stdout
    head = verified.stdout.split()[-1]

    copy = shutil.copytree(folder(server), tmp_path / "audit")
    files = sorted(copy.iterdir())
    # The recipe that the manual gives.
    line = files[0].read_bytes().splitlines()[0]
    digest = hashlib.blake2b(line[: line.rindex(b',"hash":')], digest_size=32).hexdigest()
    assert digest == json.loads(line)["hash"]

    def verify_copy():
        return server.cli("audit", "verify", "--folder", copy, "--expect", head)

    assert verify_copy().returncode == 0
    files[-1].unlink()
    assert verify_copy().returncode == 1
    other = server.cli("audit", "verify", "--expect", f"{head.split(':')[0]}:{'0' * 64}")
    assert other.returncode == 1 and "written anew" in other.stdout
    files[1].write_bytes(files[1].read_bytes().replace(b"xxx", b"xyx", 1))
    tampered = verify_copy()
    assert tampered.returncode == 1 and f"{files[1].name} was changed" in tampered.stdout


@contextlib.contextmanager
def small_audit_disk(gateway):
    owner = folder(gateway).stat()
    options = f"size=256k,mode=700,uid={owner.st_uid},gid={owner.st_gid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder(gateway)], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder(gateway)], check=True)


def test_code_does_not_run_while_its_record_cannot_be_written(start_gateway):
    gateway = start_gateway(started=False)
    with small_audit_disk(gateway), gateway.start().create() as session:
        filler = folder(gateway) / "filler"
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(1 << 20))
        # More than what is left of the log's last page.
        padding = f" # {'x' * 5000}"
        code = f"open('ran', 'w'){padding}"
        for route, body in [
            ("execute", {"code": code}),
            ("commands", {"command": f"touch ran{padding}"}),
        ]:
            error = refusal(gateway.post(f"{session.path}/{route}", json=body), 503)
            assert error["code"] == "audit_unavailable" and "No space" in error["message"]
        assert execute_over_websocket(session, code)["status"] == "error"
        assert "audit.failing" in gateway.log
        filler.unlink()
        assert session.value("__import__('os').path.exists('ran')") is False
        assert gateway.call("GET", "/v1/audit/verify")["intact"]


def test_the_start_of_an_id_finds_a_sessions_records(server, red):
    with red.create() as session:
        session.run("'sought'")

    def found(client, prefix):
        done = client.cli("audit", "--session", prefix, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    records = found(red, session.id[:8])
    assert {each["session"] for each in records} == {session.id}
    assert "'sought'" in [each.get("code") for each in records]
    assert not found(server.tenant("blue"), session.id[:8]) and not found(red, session.id[1:9])
    assert red.cli("audit", "--session", "").returncode == 2
