"""Sessions outlive the gateway, however it ends."""

import contextlib
import os
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from footprint import settle
from harness import WAIT_S, at_once, refusal, wait_for

BOTH = "[x, open('file').read()]"


def sessions_in_every_state(gateway):
    def make(state):
        session = gateway.create(metadata={"was": state}, env={"WAS": state})
        session.run(f"import os, time; x = '{state}'; open('file', 'w').write(x); os.sync()")
        if state == "busy":
            session.cell = session.begin("while not os.path.exists('go'): time.sleep(0.01)")
        elif state != "idle":
            session.act(state)
        return session

    states = ["idle", "busy", "pause", "hibernate"]
    return dict(zip(states, at_once(make, states), strict=True))


def assert_whole(sessions):
    def check(state):
        session = sessions[state]
        assert session.describe()["metadata"] == {"was": state}
        if state == "busy":
            session.upload("go", b"")
            assert session.finish(session.cell)["status"] == "ok"
        result = session.run(f"{BOTH} + [os.environ['WAS']]")
        assert (result["result"], result["state_lost"]) == (repr([state] * 3), False)

    at_once(check, sessions)


def test_an_orderly_stop_leaves_nothing_running_and_loses_nothing(start_gateway):
    gateway = start_gateway("--pool", 1)
    sessions = sessions_in_every_state(gateway)
    snapshot = sessions["idle"].snapshot(name="kept")
    gateway.stop()
    gateway.footprint.assert_gone()
    gateway.start()
    assert [each.state for each in sessions.values()] == ["hibernated", "busy", *["hibernated"] * 2]
    assert_whole(sessions)
    assert gateway.call("GET", "/v1/snapshots")["snapshots"] == [snapshot]
    assert gateway.create(snapshot="kept").value(BOTH) == ["idle"] * 2


def test_a_killed_gateway_finds_its_sessions_again(start_gateway):
    gateway = start_gateway("--pool", 1)
    sessions = sessions_in_every_state(gateway)
    gateway.kill()
    wait_for(gateway.footprint.is_still, "the sandboxes to be frozen")
    gateway.start()
    assert (sessions["pause"].state, sessions["hibernate"].state) == ("paused", "hibernated")
    assert_whole(sessions)


def test_a_killed_gateway_finds_a_kernel_that_holds_the_interpreter_lock(start_gateway):
    gateway = start_gateway()
    session = gateway.create()
    session.begin("sum(range(10**13))")
    gateway.kill()
    gateway.start()
    # It cannot finish its handshakes, which must not be taken for a start that failed.
    assert session.state == "busy"
    session.act("restart")
    assert session.value("6 * 7") == 42


def test_after_a_reboot_hibernated_sessions_are_whole_and_others_keep_their_files(start_gateway):
    gateway = start_gateway()
    sessions = sessions_in_every_state(gateway)
    gateway.kill()
    gateway.footprint.reboot()
    gateway.start()
    assert_whole({"hibernate": sessions.pop("hibernate")})

    def check(state):
        wait_for(lambda: sessions[state].describe()["exit_reason"])
        if state == "busy":
            assert sessions[state].finish(sessions[state].cell)["state_lost"]
        result = sessions[state].run("'x' in globals(), open('file').read()")
        assert (result["result"], result["state_lost"]) == (repr((False, state)), state != "busy")

    at_once(check, sessions)


def test_a_sandbox_killed_from_outside_is_reported(start_gateway):
    gateway = start_gateway()
    session = gateway.create()
    cell = session.begin("import time; time.sleep(1000)")
    gateway.footprint.kill_sandboxes()
    result = session.finish(cell)
    assert (result["status"], result["state_lost"]) == ("died", True)
    assert "out of memory" not in result["error"]["evalue"]
    assert session.value("6 * 7") == 42


def test_a_ttl_runs_on_while_the_gateway_is_down(start_gateway):
    gateway = start_gateway()
    lasting = gateway.create(ttl=3600)
    expires_at = lasting.describe()["expires_at"]
    brief = gateway.create(ttl=3)
    gateway.kill()
    time.sleep(3)
    gateway.start()
    assert gateway.get(brief.path).status_code == 404
    [record] = gateway.call("GET", "/v1/audit?event=session.delete")["records"][-1:]
    assert (record["session"], record["details"]["reason"]) == (brief.id, "its ttl ran out")
    assert lasting.describe()["expires_at"] == expires_at


def test_a_create_that_a_stop_cuts_off_is_told_to_try_again(start_gateway):
    gateway = start_gateway()
    [launcher] = gateway.footprint.named("cellgate-launch")
    os.kill(launcher, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        create = pool.submit(gateway.client(gateway.token).post, "/v1/sessions")
        wait_for(gateway.sessions)
        gateway.process.terminate()
        wait_for(lambda: "gateway.stopping" in gateway.log)
        os.kill(launcher, signal.SIGCONT)
        assert refusal(create.result(), 503)["code"] == "stopping"
    assert gateway.process.wait(WAIT_S) == 0


def test_two_gateways_cannot_share_a_state_folder(gateway, session):
    session.run("x = 42")
    second = subprocess.run(gateway.command, capture_output=True, text=True, timeout=WAIT_S)
    assert second.returncode == 1
    assert str(gateway.state_dir) in second.stderr and "another" in second.stderr.lower()
    assert session.value("x") == 42


def test_a_state_folder_of_a_newer_release_is_left_alone(start_gateway):
    gateway = start_gateway(started=False)
    (gateway.state_dir / "FORMAT").write_text("999\n")
    before = set(gateway.state_dir.rglob("*"))
    gateway.spawn()
    assert gateway.process.wait(WAIT_S) == 1
    assert "newer" in gateway.log
    assert set(gateway.state_dir.rglob("*")) == before


def test_a_generated_token_is_printed_and_kept(start_gateway):
    gateway = start_gateway(env={"CELLGATE_TOKEN": ""}, prepared=False, started=False)
    gateway.flags += ["--preload="]
    gateway.start()
    gateway.token = wait_for(lambda: re.search(r"Bearer ([\w-]+)", gateway.stdout))[1]
    assert gateway.restart().sessions() == []
    assert gateway.client("guess").get("/v1/sessions").status_code == 401


def test_an_ephemeral_gateway_keeps_nothing(start_gateway):
    gateway = start_gateway("--ephemeral", "--preload=", prepared=False)
    assert gateway.create().value("6 * 7") == 42
    gateway.stop()
    assert not settle(gateway.state_dir.exists)


class Ledger:
    """What the gateway has acknowledged, and so must still hold after it is killed."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.session = gateway.create()
        self.session.run("x = 0")
        self.x = 0
        self.others = []

    def create(self):
        self.others.append((self.gateway.create(), None))

    def execute(self):
        for _ in range(50):
            self.session.run("x += 1")
            self.x += 1

    def hibernate(self):
        self.session.act("hibernate")

    def wake(self):
        self.session.act("resume")

    def fork(self):
        self.others.append((self.session.fork()[0], self.x))

    def check(self, operation):
        result = self.session.execute("x")
        assert (result["status"], result["state_lost"]) == ("ok", False), result["error"]
        assert int(result["result"]) - self.x in ((0, 1) if operation == "execute" else (0,))
        self.x = int(result["result"])
        while self.others:
            other, x = self.others.pop()
            result = other.run("print(globals().get('x'))")
            assert (result["stdout"], result["state_lost"]) == (f"{x}\n", False)
        for other in self.gateway.sessions():
            if other.id != self.session.id:
                other.delete()


@pytest.mark.parametrize(
    "seed, rounds",
    [(1, 2), pytest.param(2, 20, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])],
)
def test_a_kill_at_a_random_moment_loses_nothing_acknowledged(start_gateway, seed, rounds):
    chance = random.Random(seed)
    gateway = start_gateway()
    ledger = Ledger(gateway)
    took_s = {}
    for operation in ["create", "execute", "hibernate", "wake", "fork"] * (rounds + 1):
        if operation == "wake":
            ledger.hibernate()
        if operation not in took_s:
            began = time.monotonic()
            getattr(ledger, operation)()
            took_s[operation] = time.monotonic() - began
        else:
            share = chance.uniform(0, 1.2)
            print(f"Killing at {share:.0%} of {operation}")
            with ThreadPoolExecutor() as pool:
                attempt = pool.submit(getattr(ledger, operation))
                time.sleep(share * took_s[operation])
                gateway.kill()
                with contextlib.suppress(requests.RequestException):
                    attempt.result()
            gateway.start()
        ledger.check(operation)
    gateway.clear()
    assert not settle(gateway.footprint.sandboxes)
    assert not settle(lambda: os.listdir(gateway.state_dir / "volumes"))
    assert not settle(lambda: os.listdir(gateway.state_dir / "snapshots")[1:])
