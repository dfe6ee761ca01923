"""A model of a session, and random operations that are checked against it.

Each cell appends its own mark to a variable and to a file, so a state is two strings. Operations
that run at once may take effect in any order, and one that failed perhaps in part. So the model is
the set of states that are still possible, and the next cell must find one of them.
"""

import contextlib
import itertools
import json
import os
import signal
import sqlite3
import time
from collections import Counter

import footprint
import requests
from harness import WAIT_S, Session, at_once

CELL = """import json, os, time
marks_fd = os.open('marks', os.O_CREAT | os.O_APPEND | os.O_WRONLY)
os.write(marks_fd, b{mark!r}); os.close(marks_fd)
marks = globals().get('marks', '') + {mark!r}
for line in range({lines}): print({mark!r}, line, flush=True); time.sleep({pause})
print(json.dumps([marks, open('marks').read()]))
"""
# What one operation may cause another on the same session to answer.
CONFLICTS = {"session_busy", "session_dead", "kernel_died", "cannot_snapshot"}


class Failed(Exception):
    """An operation was refused or cut short. `code` is an error's, or a cell's status."""

    def __init__(self, code, detail=""):
        super().__init__(code, detail)
        self.code = code


def unchanged(state):
    return {state}


def forgotten(state):
    return {("", state[1])}


class Step:
    """One operation. It says what it does to a state before it is tried."""

    def __init__(self, name, mark, seed, crowded):
        self.name, self.mark, self.seed, self.crowded = name, mark, seed, crowded
        self.effect = self.partial = unchanged
        self.failure = self.copy = self.snapshot = None

    def outcomes(self, state):
        if not self.failure:
            return self.effect(state)
        return {state} | self.effect(state) | self.partial(state)

    def cell(self, pause=0.0):
        """Its code, which takes `pause` seconds for each line."""
        self.effect = lambda state: {(state[0] + self.mark, state[1] + self.mark)}
        self.partial = lambda state: {(state[0], state[1] + self.mark)}
        self.lines = [f"{self.mark} {line}" for line in range(1 + self.seed % 20)]
        return CELL.format(mark=self.mark, lines=len(self.lines), pause=pause)

    def read(self, stdout):
        """Checks that the output is whole and the cell's own, and returns the state after it."""
        *lines, state = stdout.splitlines()
        assert lines == self.lines, f"{self.mark} printed {stdout!r}"
        return tuple(json.loads(state))


class Subject:
    """A session and its model. Each method do_NAME is an operation."""

    def __init__(self, gateway, name, rng):
        self.gateway, self.name, self.rng = gateway, name, rng
        self.session, self.possible, self.dead = None, {("", "")}, False
        self.snapshots = {}
        self.numbers = itertools.count()
        self.trail, self.counts = [], Counter()

    def is_excused(self, step, began):
        """Whether a fault that the caller brought about explains this step's failure."""
        return False

    def call(self, method, path, body=None):
        response = self.gateway.request(method, path, json=body)
        answer = response.json() if response.content else None
        if not response.ok:
            raise Failed(answer["error"]["code"], answer["error"]["message"])
        return answer

    def act(self, action, **fields):
        return self.call("POST", f"{self.session.path}/{action}", fields)

    def execute(self, code, status="ok", **fields):
        result = self.act("execute", code=code, timeout=WAIT_S - 10, **fields)
        if result["status"] != status:
            raise Failed(result["status"], result["error"])
        return result

    def do_create(self, step):
        self.session = Session(self.gateway, self.call("POST", "/v1/sessions")["id"])
        step.effect = lambda state: {("", "")}

    def do_cell(self, step):
        step.seen = step.read(self.execute(step.cell())["stdout"])

    def do_slow_cell(self, step):
        step.seen = step.read(self.execute(step.cell(pause=0.02))["stdout"])

    def do_undone_cell(self, step):
        code = step.cell() + "1 / 0"
        if not self.execute(code, "error", rollback_on_error=True)["rolled_back"]:
            raise Failed("died", "It was not rolled back.")
        step.effect = unchanged

    def do_abandoned_cell(self, step):
        """Its client leaves in the middle, which cancels it."""
        body = {"code": step.cell() + "time.sleep(1000)", "timeout": 0}
        with self.gateway.post(
            f"{self.session.path}/execute",
            json=body,
            headers={"Accept": "application/x-ndjson"},
            stream=True,
        ) as response:
            for line in response.iter_lines(chunk_size=1):
                event = json.loads(line)
                if event.get("type") == "stdout":
                    assert event["text"].startswith(step.mark), event
                    return
        raise Failed("died", event)

    def do_kill(self, step):
        step.effect = forgotten
        result = self.execute("import os; os.kill(os.getpid(), 9)", "died")
        if not result["state_lost"]:
            raise Failed("died", result["error"])  # It could not be woken, and the cell never ran.

    def do_kill_sandbox(self, step):
        """From the host, behind the gateway's back."""
        step.effect = forgotten
        state = self.gateway.state_dir
        with contextlib.closing(
            sqlite3.connect(f"file:{state}/gateway/state.db?mode=ro", uri=True)
        ) as records:
            row = records.execute("SELECT * FROM records WHERE id = ?", [self.session.id])
            sandbox = json.loads(row.fetchone()[-1])["sandbox"]
        record = footprint.read(state / "sandboxes" / sandbox / "sandbox.json")
        pid = json.loads(record or "{}").get("pid")
        if pid and sandbox in footprint.read(f"/proc/{pid}/cgroup"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # A frozen process dies only when it is thawed.
        raise Failed("died", "It is not known when.")

    def do_restart(self, step):
        step.effect = forgotten
        assert self.act("restart")["id"] == self.session.id

    def do_interrupt(self, step):
        self.act("interrupt")

    def do_pause(self, step):
        step.state = self.act("pause")["state"]
        # A cell that it caught would wait for ever.
        if step.crowded:
            time.sleep(0.05)
            self.act("resume")

    def do_resume(self, step):
        step.state = self.act("resume")["state"]

    def do_hibernate(self, step):
        step.state = self.act("hibernate")["state"]

    def do_fork(self, step):
        step.copy = Session(self.gateway, self.act("fork")["sessions"][0]["id"])

    def do_snapshot(self, step):
        step.snapshot = self.act("snapshots")["id"]

    def do_rollback(self, step):
        if self.snapshots:
            id = list(self.snapshots)[step.seed % len(self.snapshots)]
            saved = self.snapshots[id]
            step.effect = lambda state: saved
            self.act("rollback", snapshot=id)

    def do_delete(self, step):
        self.call("DELETE", self.session.path)

    def attempt(self, step, delay):
        time.sleep(delay)
        try:
            getattr(self, f"do_{step.name}")(step)
        except Failed as failure:
            step.failure = failure
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            step.failure = Failed("disconnected", str(error))

    def advance(self, steps):
        """Moves the model past these steps, in every order. Returns all the states on the way."""
        passed, ends = set(self.possible), set()
        for order in itertools.permutations(steps):
            states = self.possible
            for step in order:
                states = set().union(*map(step.outcomes, states))
                passed |= states
            ends |= states
        self.possible = ends
        return passed

    def check(self, step, names, began):
        """Alone, an operation succeeds. Beside others, it may also lose to them."""
        allowed = set()
        if len(names) > 1:
            allowed = CONFLICTS | {"died", "interrupted"}
        elif self.dead is not False and step.name in ("pause", "hibernate"):
            allowed = {"session_dead"}
        if "delete" in names:
            allowed.add("session_not_found")
        if step.failure and step.failure.code not in allowed:
            assert self.is_excused(step, began), f"{step.name} failed: {step.failure}"
        expected = {
            "pause": ("paused", "hibernated"),
            "resume": ("idle", "busy"),
            "hibernate": ("hibernated",),
        }
        if len(names) == 1 and hasattr(step, "state"):
            assert step.state in expected[step.name], f"{step.name} left it {step.state}"

    def perform(self, *names):
        """Runs these operations at about the same time. Returns whether all succeeded."""
        steps = [
            Step(
                name, f"{self.name}.{next(self.numbers)};", self.rng.getrandbits(32), len(names) > 1
            )
            for name in names
        ]
        delays = [self.rng.choice([0, 0, 0.005, 0.05, 0.2]) * (len(steps) > 1) for _ in steps]
        began = time.monotonic()
        at_once(lambda pair: self.attempt(*pair), zip(steps, delays, strict=True))
        self.trail.append([(step.name, step.mark, step.failure) for step in steps])
        passed = self.advance(steps)
        for step in steps:
            self.counts[step.name] += 1
            self.counts["failed"] += bool(step.failure)
            self.check(step, names, began)
            if hasattr(step, "seen"):
                assert step.seen in passed, f"{step.mark} found {step.seen}, not one of {passed}"
                if len(steps) == 1:
                    self.possible, self.dead = {step.seen}, False
            if step.snapshot:
                self.snapshots[step.snapshot] = passed
        if len(steps) > 1 or "kill" in names or steps[0].failure:
            self.dead = None
        for step in steps:
            if step.copy:
                self.follow(step.copy, passed)
        if "delete" in names:
            self.discard(self.session.path)
            self.insist("create")
        while len(self.snapshots) > 2:
            id = next(iter(self.snapshots))
            del self.snapshots[id]
            self.discard(f"/v1/snapshots/{id}")
        return not any(step.failure for step in steps)

    def insist(self, name):
        """Only an excused failure is tried again."""
        while not self.perform(name):
            time.sleep(0.5)

    def discard(self, path):
        assert self.gateway.delete(path).status_code in (204, 404)
        assert self.gateway.get(path).status_code == 404

    def follow(self, copy, possible):
        """Changes a fork, which its source must not notice, and deletes it."""
        source = self.session, self.possible, self.dead
        self.session, self.possible = copy, possible
        self.insist("cell")
        self.discard(copy.path)
        self.session, self.possible, self.dead = source

    @contextlib.contextmanager
    def told(self):
        """Adds the last operations to a failure."""
        try:
            yield
        except Exception as error:
            story = "\n".join(map(str, self.trail[-8:]))
            raise AssertionError(f"{self.name}: {error!r}, after:\n{story}") from error
