"""Many sessions, their ends, and what they leave behind."""

import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from footprint import opened, read, settle
from harness import WAIT_S, at_once, is_sanitized, refusal, wait_for


def test_twenty_sessions_start_and_run_at_once_and_no_output_crosses(gateway):
    def work(number):
        with gateway.create() as session:
            session.run(f"me = {number}")
            everyone.wait()
            code = "for i in range(50): print(me, i, flush=True)\nme"
            return [session.run(code) for _ in range(3)]

    everyone = threading.Barrier(20, timeout=WAIT_S)
    for number, results in enumerate(at_once(work, range(20))):
        for result in results:
            assert result["stdout"] == "".join(f"{number} {i}\n" for i in range(50))
            assert result["result"] == str(number)


@pytest.mark.timeout(900)
@pytest.mark.heavy
def test_200_cycles_leave_descriptors_and_memory_flat(start_gateway):
    gateway = start_gateway()

    def cycle(number):
        with gateway.create() as session:
            assert session.run(f"print({number})")["stdout"] == f"{number}\n"

    def cycles(count):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(cycle, range(count)))
        gateway.http.close()
        assert not settle(gateway.footprint.sandboxes)

    def descriptors():
        return {pid: len(opened(pid)) for pid in gateway.footprint.processes()}

    with gateway.create():
        assert {"cgroups", "loop devices", "sandbox folders"} < set(gateway.footprint.leftovers())
    cycles(20)
    before, memory_kb = descriptors(), gateway.memory_kb("RssAnon")
    cycles(180)
    assert not settle(lambda: {p: n for p, n in descriptors().items() if n > before.get(p, 0)})
    # The sanitizer holds on to freed memory, and finds leaks by itself. SQLite's cache grows.
    assert is_sanitized() or gateway.memory_kb("RssAnon") - memory_kb < 2048
    assert not settle(lambda: set(gateway.footprint.leftovers()) - {"processes"})
    assert not settle(lambda: os.listdir(gateway.state_dir / "volumes"))


def test_a_delete_during_the_start_ends_the_create(start_gateway):
    gateway = start_gateway("--code", "import time; time.sleep(1000)", "--preload=")
    with ThreadPoolExecutor() as pool:
        create = pool.submit(gateway.post, "/v1/sessions")
        (session,) = wait_for(gateway.sessions)
        assert session.state == "starting"
        session.delete()
        assert refusal(create.result(), 404)["code"] == "session_not_found"
    assert not gateway.sessions()


def test_deletes_that_race_with_other_work_leave_nothing(start_gateway):
    gateway = start_gateway()

    def race(action):
        session = gateway.create()
        with ThreadPoolExecutor() as pool:
            request = pool.submit(gateway.post, f"{session.path}/{action}")
            time.sleep(0.02)
            session.delete()
            assert request.result().status_code in (200, 201, 404, 409), request.result().text

    at_once(race, ["restart", "hibernate", "fork", "snapshots", "pause"])
    gateway.clear()
    assert not settle(gateway.footprint.sandboxes)
    assert not settle(lambda: os.listdir(gateway.state_dir / "volumes"))
    assert not settle(lambda: os.listdir(gateway.state_dir / "snapshots")[1:])


def test_a_delete_ends_running_and_queued_cells(gateway, session):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.execute, "while True: pass")
        session.wait_for_state("busy")
        session.delete()
        assert running.result()["status"] == "died"
    assert refusal(gateway.get(session.path), 404)["code"] == "session_not_found"


def test_a_one_shot_whose_client_left_is_cleaned_up(start_gateway):
    gateway = start_gateway()
    gateway.wait_for_pool()
    assert not settle(gateway.footprint.sandboxes)
    body = b'{"code": "while True: pass", "timeout": 1000}'
    with socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port)) as client:
        client.sendall(
            f"POST /execute HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            f"Authorization: Bearer {gateway.token}\r\n\r\n".encode()
            + body
        )
        wait_for(gateway.footprint.sandboxes)
    assert not settle(gateway.footprint.sandboxes)


def test_the_cap_holds_against_creates_at_once_and_forks(start_gateway):
    gateway = start_gateway("--max-sessions", 2)
    answers = at_once(lambda _: gateway.post("/v1/sessions"), range(5))
    assert sorted(answer.status_code for answer in answers) == [201, 201, 429, 429, 429]
    assert all(int(answer.headers["Retry-After"]) > 0 for answer in answers if not answer.ok)
    first, second = gateway.sessions()
    second.delete()
    refusal(gateway.post(f"{first.path}/fork", json={"count": 2}), 429)
    assert len(gateway.sessions()) == 1
    assert gateway.create().value("1") == 1


def test_ttl_deletes_even_a_busy_session(gateway):
    session = gateway.create(ttl=3)
    assert session.describe()["expires_at"]
    assert session.execute("while True: pass")["status"] == "died"
    wait_for(lambda: gateway.get(session.path).status_code == 404)


def test_idle_timeout_spares_a_long_cell_and_polling_is_not_activity(gateway):
    session = gateway.create(idle_timeout=1.5)
    session.run("import time; time.sleep(2)")
    assert session.state == "idle"
    wait_for(lambda: gateway.get(session.path).status_code == 404)


def test_the_process_that_listens_is_not_root(gateway):
    status = dict(line.split(":", 1) for line in read(f"/proc/{gateway.pid}/status").splitlines())
    assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0
    port = f":{urlsplit(gateway.url).port:04X}"
    rows = [line.split() for line in read("/proc/net/tcp").splitlines()]
    (inode,) = [row[9] for row in rows if row[1].endswith(port) and row[3] == "0A"]
    holders = {pid for pid in gateway.footprint.processes() if f"socket:[{inode}]" in opened(pid)}
    assert holders == {gateway.pid}


def test_the_log_is_json_and_holds_no_secret(gateway):
    with gateway.create(env={"PASSWORD": "hunter2"}) as session:
        session.run("1")
    lines = gateway.log.split("\n")[:-1]
    assert lines and all(isinstance(json.loads(line), dict) for line in lines)
    assert gateway.token not in gateway.log and "hunter2" not in gateway.log
