"""Memory, and how cost grows with the work."""

import json
import threading
import time
from pathlib import Path

import psutil
from clients import Http, HttpSession, WebSocketKernel
from harness import at_once, wait_for
from measure_cells import cpu_s, trip
from peers import BareKernel, Server, memory_mb
from report import interleave, timed

# "No faster than the work", with room for noise.
LINEAR = 1.25


def sandbox_processes(gateway):
    """Every process of every sandbox: gVisor's kernel, its file proxy and its stubs."""
    pids = []
    for record in gateway.state_dir.glob("sandboxes/*/sandbox.json"):
        folder = Path(json.loads(record.read_text())["cgroups"][0])
        pids += map(int, (folder / "cgroup.procs").read_text().split())
    return pids


def launcher_processes(gateway):
    family = psutil.Process(gateway.pid).children(recursive=True)
    return [member.pid for member in family if member.name().startswith("cellgate-")]


def all_frozen(gateway):
    page = Http(gateway).call("GET", "/v1/sessions?limit=1000")["sessions"]
    return all(each["frozen"] for each in page)


def open_sessions(gateway, count):
    def some(share):
        return [HttpSession(gateway) for _ in range(share)]

    return sum(at_once(some, [count // 2, count - count // 2]), [])


def gateway_memory(scene, report):
    gateway, peer = scene.cellgate(), scene.own(Server("gateway"))
    time.sleep(2)
    idle = report.figure("Resident, idle: cellgate", memory_mb(gateway.pid, "rss"), "MB")
    helpers = sum(memory_mb(pid, "uss") for pid in launcher_processes(gateway))
    report.figure("Private memory of the launcher's processes", helpers, "MB")
    theirs = report.figure("Resident, idle: Kernel Gateway", memory_mb(peer.pid, "rss"), "MB")
    for _ in range(20):
        scene.own(WebSocketKernel(gateway)).run("1+1")
    report.target("Idle gateway, MB", idle + helpers, most=20)
    report.target("Idle gateway's memory ÷ Kernel Gateway", (idle + helpers) / theirs, most=0.25)
    report.target("Gateway MB per session", (memory_mb(gateway.pid, "rss") - idle) / 20, most=1)


def session_memory(scene, report):
    """The memory that one more session takes, which is all that a machine runs out of."""
    count, code = 10, "import pandas; pandas.DataFrame({'a': [1]}).sum()"

    def sandboxed(name, *flags):
        gateway = scene.cellgate("--pool", 0, "--freeze-after", 0.5, *flags)
        sessions = [scene.own(HttpSession(gateway)) for _ in range(count)]
        for session in sessions:
            session.run(code)
        wait_for(lambda: all_frozen(gateway), "the sessions to freeze")
        charged = [each.call("GET", each.path)["usage"]["memory_mb"] for each in sessions]
        return report.figure(f"Idle session with {name}: cellgate, its cgroup", charged, "MB")

    def unsandboxed(name, imports):
        kernels = [scene.own(BareKernel(False)) for _ in range(count)]
        for kernel in kernels:
            kernel.run(f"import {imports}; {code}")
        samples = {
            f"unsandboxed, {kind}": [memory_mb(kernel.pid, field) for kernel in kernels]
            for kind, field in (("resident", "rss"), ("private", "uss"))
        }
        return report.all(f"Idle session with {name}", samples, "MB").values()

    ours = sandboxed("pandas", "--preload", "pandas")
    resident, private = unsandboxed("pandas", "pandas")
    default = sandboxed("pyplot too")
    resident_too, _ = unsandboxed("pyplot too", "matplotlib.pyplot")
    for name, ratio in {
        "pandas ÷ unsandboxed": ours / resident,
        "pandas ÷ unsandboxed, its private memory only": ours / private,
        "pyplot too (the default) ÷ unsandboxed": default / resident_too,
        "pyplot too ÷ unsandboxed without pyplot": default / resident,
    }.items():
        report.target(f"Idle session with {name}", ratio, most=0.75)


def many_sessions(scene, report):
    gateway = scene.cellgate()
    sessions, costs = [], []
    for count in (10, 100):
        sessions += open_sessions(gateway, count - len(sessions))
        gateway.wait_for_pool()
        wait_for(lambda: all_frozen(gateway), "the sessions to freeze")
        samples = [trip(sessions[0])() for _ in range(500)]
        costs.append(report.figure(f"`1+1` among {count} live sessions", samples, "ms"))
    report.target("Round trip, 100 ÷ 10 sessions", costs[1] / costs[0], most=LINEAR)
    wait_for(lambda: all_frozen(gateway), "the sessions to freeze")
    pids = [gateway.pid, *launcher_processes(gateway), *sandbox_processes(gateway)]
    before, start = sum(map(cpu_s, pids)), time.perf_counter()
    time.sleep(10)
    share = 100 * (sum(map(cpu_s, pids)) - before) / (time.perf_counter() - start)
    report.target("100 idle sessions, % of one core", share, most=2)


def hibernation(scene, report):
    gateway = scene.cellgate("--memory-budget-mb", 3000, "--freeze-after", 1)
    peak, finished = 0.0, threading.Event()

    def held_mb():
        sessions = Http(gateway).call("GET", "/v1/sessions?limit=1000")["sessions"]
        held = [each["usage"]["memory_mb"] for each in sessions]
        # The pool, and each kernel on its way, count as the largest session does.
        others = len(list(gateway.state_dir.glob("sandboxes/*"))) - sum(map(bool, held))
        return sum(held) + max(others, 0) * max(held, default=0) + memory_mb(gateway.pid, "rss")

    def watch():
        nonlocal peak
        while not finished.wait(0.5):
            peak = max(peak, held_mb())

    def fill(numbers):
        sessions = {}
        for number in numbers:
            sessions[number] = HttpSession(gateway)
            sessions[number].run(f"mine = {number}")
        return sessions

    def wake(sessions):
        def check(number, session):
            assert session.run("mine") == str(number)

        for session in sessions.values():
            session.connection.close()
        return [timed(check, *each) for each in sessions.items()]

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        halves = at_once(fill, [range(0, 200, 2), range(1, 200, 2)])
        samples = sum(at_once(wake, halves), [])
    finally:
        finished.set()
        watcher.join()
    report.figure("Waking each of 200 sessions, two at a time", samples, "ms")
    report.target("200 sessions, peak GB", peak / 1024, most=4)


def growth(scene, report):
    gateway = scene.cellgate()
    session, kernel = scene.own(HttpSession(gateway)), scene.own(WebSocketKernel(gateway))
    gateway.wait_for_pool()

    def printing(mb):
        return lambda: timed(kernel.run, f"for _ in range({mb * 100}): print('x' * 9999)") / mb

    actions = {"1 MB": printing(1), "10 MB": printing(10)}
    small, large = report.all("Time per MB of output", interleave(actions, 9), "ms").values()
    report.target("Time per MB, 10 ÷ 1 MB of output", large / small, most=LINEAR)
    samples = [trip(session)() for _ in range(10000)]
    first = report.figure("`1+1`, the first 1,000 of a session", samples[:1000], "ms")
    last = report.figure("`1+1`, the last 1,000 of 10,000", samples[-1000:], "ms")
    report.target("Round trip, 10,000 ÷ 1,000 cells", last / first, most=LINEAR)


MEASURES = {
    "gateway-memory": gateway_memory,
    "session-memory": session_memory,
    "many-sessions": many_sessions,
    "hibernation": hibernation,
    "growth": growth,
}
