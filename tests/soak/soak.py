"""Works many sessions at once while kernels, sandboxes, the launcher and the gateway are killed.

Each session follows the model in tests/e2e/lifecycle.py. Killing the launcher, or ending the
gateway, may fail the requests that it meets, but must lose nothing. A frontend's cell, or one with
`wait: false`, must run on with each line once. Prints its figures as JSON, and exits with 1 after
lost or crossed output, a wrong state, a request that hung, or a leak.
"""

import argparse
import contextlib
import json
import math
import os
import random
import re
import signal
import sys
import threading
import time
import traceback
from collections import Counter

import footprint
import requests
import websocket
from frontend import Closed, Socket, of_type, parent_of, printed
from harness import Gateway, at_once, is_sanitized, wait_for
from lifecycle import Failed, Subject, unchanged

WEIGHTS = {
    "cell": 60,
    "slow_cell": 20,
    "socket_cell": 50,
    "long_socket_cell": 20,
    "detached_cell": 20,
    "detached_undone_cell": 2,
    "dropped_socket": 10,
    "abandoned_cell": 10,
    "interrupt": 3,
    "pause": 5,
    "resume": 2,
    "kill": 3,
    "kill_sandbox": 3,
    "restart": 1,
    "hibernate": 2,
    "undone_cell": 1,
    "fork": 1,
    "snapshot": 1,
    "rollback": 2,
    "delete": 1,
}
FAULTS = ("launcher", "workers", "gateway", "stop")
FAULT_WEIGHTS = (2, 2, 5, 1)
EXCUSES = {
    "launcher": {"launcher_failed", "died", "error"},
    "workers": {"launcher_failed", "died", "error"},
    "gateway": {"disconnected"},
    "stop": {"disconnected", "stopping", "interrupted", "died", "session_busy"},
}
# Between the lines of a long cell, so that most kills of the gateway meet several.
LONG_PAUSE_S = 0.5
# A stop hibernates every session, and the next start wakes those that were busy.
COMEBACK_S = 600
# What the allocator and SQLite's caches may keep, above the same gateway before the run.
MOST_GROWTH_KB = 32 << 10
# The gateway has closed those by then: its client_timeout, and a little.
IDLE_CONNECTION_S = 90


def log(*words):
    print(time.strftime("%T"), *words, file=sys.stderr, flush=True)


def has_begun(message, id):
    began = message["header"]["msg_type"] == "execute_input" or message["channel"] == "shell"
    return began and parent_of(message) == id


class User(Subject):
    def __init__(self, soak, number):
        super().__init__(soak.gateway, f"u{number}", random.Random(f"{soak.seed}/{number}"))
        self.soak, self.sandbox_killed = soak, False

    def is_excused(self, step, began):
        if step.name == "kill_sandbox":
            return True
        if getattr(step, "acknowledged", False):
            return False
        code = step.failure.code
        if self.sandbox_killed and code in ("died", "session_dead"):
            return True
        return any(code in EXCUSES[kind] for kind, end in self.soak.ends.items() if end > began)

    def call(self, method, path, body=None):
        began = time.monotonic()
        try:
            return super().call(method, path, body)
        finally:
            self.soak.longest = max(self.soak.longest, time.monotonic() - began)

    def connect(self, step, old):
        """The socket that follows `old`, with all that came on that one."""

        def opened():
            with contextlib.suppress(ConnectionError, websocket.WebSocketException):
                return Socket(self.session, v1=step.seed % 2, name=old and old.name)

        socket = wait_for(opened, "the gateway to come back", COMEBACK_S)
        socket.seen = old.seen if old else []
        return socket

    def converse(self, step, code, leave=None):
        """Runs a cell as a frontend does, through any number of lost connections. `leave` is
        called with the socket closed, once the cell has begun."""
        socket = id = None
        while True:
            socket, returned = self.connect(step, socket), socket
            try:
                with socket:
                    id = id or socket.submit(code)
                    if returned and not any(parent_of(each) == id for each in socket.seen):
                        socket.ask("kernel_info_request")
                        if not any(parent_of(each) == id for each in socket.seen):
                            raise Failed("disconnected", "The request never arrived.")
                    if not leave:
                        answers = socket.finish(id)
                        break
                    while not any(has_begun(each, id) for each in socket.seen):
                        socket.receive()
                leave, _ = None, leave()
            except websocket.WebSocketTimeoutException:
                raise
            except (Closed, ConnectionError, websocket.WebSocketException):
                self.counts["reconnections"] += 1
        step.acknowledged = bool(of_type(answers, "execute_input"))
        ids = [each["header"]["msg_id"] for each in socket.seen]
        assert len(ids) == len(set(ids)), "A message came twice."
        owners = set(re.findall(r"(u\d+)\.\d+;", printed(socket.seen)))
        assert owners <= {self.name}, f"It got the output of {owners}."
        self.conclude(step, answers)

    def do_socket_cell(self, step):
        self.converse(step, step.cell(pause=0.005))

    def do_long_socket_cell(self, step):
        self.converse(step, step.cell(pause=LONG_PAUSE_S))

    def conclude(self, step, answers):
        (reply,) = of_type(answers, "execute_reply")
        if reply["status"] != "ok":
            raise Failed("died", reply)
        step.seen = step.read(printed(answers))

    def do_dropped_socket(self, step):
        """Leaves before the cell prints, and must get all of it on returning."""
        wait = "import os, time\nwhile not os.path.exists({!r}): time.sleep(0.05)\n"

        def leave():
            self.soak.persist(lambda: self.session.upload(step.mark, b""))

        try:
            self.converse(step, wait.format(step.mark) + step.cell(), leave)
        finally:
            leave()

    def collect(self, step, code, **fields):
        """The result of a cell with `wait: false`, whatever becomes of the gateway."""
        id = self.act("execute", code=code, wait=False, timeout=0, **fields)["id"]
        starts = self.soak.starts

        def fetch(path):
            return self.soak.persist(lambda: self.gateway.call("GET", path))

        deadline = time.monotonic() + COMEBACK_S
        path = f"{self.session.path}/executions/{id}"
        while (result := fetch(path))["status"] in ("queued", "running"):
            assert time.monotonic() < deadline, f"{id} never ended."
            time.sleep(0.5)
        self.counts["cells_through_restart"] += self.soak.starts > starts
        step.acknowledged = result["duration_ms"] > 0
        query = f"session={self.session.id}&event=execute.end&limit=1000"
        records = fetch(f"/v1/audit?{query}")["records"]
        ends = [each["details"]["status"] for each in records if each["details"]["id"] == id]
        assert ends == [result["status"]], f"The audit log has {ends} for {result}."
        return result

    def do_detached_cell(self, step):
        result = self.collect(step, step.cell(pause=LONG_PAUSE_S))
        if result["status"] != "ok":
            raise Failed(result["status"], result["error"])
        step.seen = step.read(result["stdout"])

    def do_detached_undone_cell(self, step):
        code = step.cell(pause=LONG_PAUSE_S) + "1 / 0"
        result = self.collect(step, code, rollback_on_error=True)
        if not result["rolled_back"]:
            raise Failed(result["status"], result["error"])
        step.read(result["stdout"])
        step.effect = unchanged

    def discard(self, path):
        self.soak.persist(lambda: Subject.discard(self, path))

    def take_turn(self):
        name = self.rng.choices(list(WEIGHTS), WEIGHTS.values())[0]
        if name == "kill_sandbox":
            self.sandbox_killed = True
            self.perform("slow_cell", name)
            self.insist("cell")
            self.sandbox_killed = False
        elif not self.perform(name):
            # What failed may be running still, and a kill then ends the cell that waits behind it.
            self.sandbox_killed = name == "kill"
            self.insist("cell")
            self.sandbox_killed = False

    def work(self):
        try:
            with self.told():
                while not self.soak.over.wait(self.rng.expovariate(1 / self.soak.pace)):
                    self.take_turn()
                self.insist("cell")
        except AssertionError:
            self.soak.problems.append(traceback.format_exc())
            log(self.session.id, self.soak.problems[-1])


class Soak:
    def __init__(self, gateway, options):
        self.gateway, self.seed, self.pace = gateway, options.seed, options.pace
        self.over, self.starts = threading.Event(), 0
        self.ends = dict.fromkeys(FAULTS, 0.0)
        self.faults, self.problems, self.longest, self.peak_kb = Counter(), [], 0.0, 0

    def persist(self, request):
        """Repeats a request that met a gateway that is dead or stopping."""

        def answer():
            began = time.monotonic()
            try:
                return [request()]
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                return None
            except AssertionError:
                if self.ends["stop"] < began:
                    raise

        return wait_for(answer, "the gateway to come back", COMEBACK_S)[0]

    def strike(self, kind):
        gateway = self.gateway
        self.peak_kb = max(self.peak_kb, gateway.memory_kb("VmHWM"))
        assert gateway.running, "The gateway ended by itself."
        restarts = kind in ("gateway", "stop")
        if restarts:
            self.ends[kind] = math.inf
            self.starts += 1
            gateway.kill() if kind == "gateway" else gateway.stop()
            gateway.start()
        else:
            name = "cellgate-launch" if kind == "launcher" else "cellgate-worker"
            deadline = time.monotonic() + 10
            while not (pids := gateway.footprint.named(name)) and time.monotonic() < deadline:
                time.sleep(0.1)
            self.ends[kind] = math.inf
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.faults[kind] += restarts or bool(pids)
        self.ends[kind] = time.monotonic()
        log("killed:", kind)

    def disturb(self, seconds, every):
        rng, end = random.Random(self.seed), time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, rng.uniform(0.5, 1.5) * every))
            # The last fifth is for one gateway, so that a leak of its own can add up.
            kinds = len(FAULTS) if left > seconds / 5 + every else 2
            self.strike(rng.choices(FAULTS[:kinds], FAULT_WEIGHTS[:kinds])[0])

    def holdings(self):
        """What the gateway holds while it has no session."""
        gateway = self.gateway
        # Some files are opened on their first use.
        gateway.call("POST", "/execute", {"code": "1"})
        gateway.wait_for_pool()
        gateway.http.close()
        time.sleep(2)
        counts = {
            name: len(list(gateway.state_dir.glob(f"{name}/*")))
            for name in ("sandboxes", "volumes", "snapshots", "gateway/journal", "set-aside/*")
        }
        return counts | {
            "descriptors": gateway.descriptors(),
            "cgroups": len(gateway.footprint.cgroups()),
            "loop devices": len(gateway.footprint.loop_devices()),
        }

    def check_leaks(self, before, before_kb):
        self.gateway.clear()
        # A failed step keeps its response, and with it the client's idle connections.
        deadline = time.monotonic() + IDLE_CONNECTION_S
        while self.holdings() != before and time.monotonic() < deadline:
            pass
        after, after_kb = self.holdings(), self.gateway.memory_kb()
        if after != before or (after_kb - before_kb > MOST_GROWTH_KB and not is_sanitized()):
            self.problems.append(f"A leak. Open now: {footprint.opened(self.gateway.pid)}")
        return {"before": before | {"kB": before_kb}, "after": after | {"kB": after_kb}}

    def run(self, options):
        before, before_kb = self.holdings(), self.gateway.memory_kb()
        users = [User(self, number) for number in range(options.sessions)]
        for start in range(0, len(users), 4):
            at_once(lambda user: user.insist("create"), users[start : start + 4])
        log("the sessions are ready")
        threads = [threading.Thread(target=user.work, daemon=True) for user in users]
        for thread in threads:
            thread.start()
        self.disturb(options.minutes * 60, options.every)
        self.over.set()
        for thread in threads:
            thread.join()
        return {
            "operations": sum((user.counts for user in users), Counter()),
            "kills": self.faults,
            "longest_request_s": round(self.longest, 1),
            "peak_kB": max(self.peak_kb, self.gateway.memory_kb("VmHWM")),
            "holdings": self.check_leaks(before, before_kb),
            "load": round(os.getloadavg()[2]),
            "problems": self.problems,
        }


def main():
    parser = argparse.ArgumentParser(
        "tests/soak/run",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--minutes", type=float, default=20, help="how long faults go on")
    parser.add_argument("--sessions", type=int, default=50, help="how many at once")
    parser.add_argument("--seed", type=int, default=1, help="chooses operations and faults")
    parser.add_argument(
        "--pace", type=float, default=12, help="mean seconds between a user's turns"
    )
    parser.add_argument("--every", type=float, default=30, help="mean seconds between faults")
    options = parser.parse_args()
    # On a crowded machine, a kernel may need longer than the default to report an interrupt.
    flags = "--pool", 2, "--preload=", "--interrupt-grace", 60
    with contextlib.closing(Gateway(*flags)) as gateway:
        gateway.start()
        # Users hold on to the address.
        gateway.flags += ["--listen", gateway.address.removeprefix("http://")]
        log("the gateway's log is", gateway.folder / "stderr")
        figures = Soak(gateway, options).run(options)
        print(json.dumps(vars(options) | figures, indent=2), flush=True)
    log("the gateway stopped, and left nothing behind")
    return 1 if figures["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
