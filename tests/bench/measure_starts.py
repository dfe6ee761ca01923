"""Getting a kernel."""

import time

from clients import Http, HttpSession, WebSocketKernel
from harness import at_once
from peers import TUNED, BareKernel, Server
from report import interleave, timed

ONE_SHOT_S = 60
ONE_SHOT_CLIENTS = 4


def saveable_kernel(scene):
    bare = scene.own(BareKernel(True, TUNED, False, "numpy,pandas,matplotlib.pyplot"))
    bare.wait_until_booted()
    return bare


def first_result(kind, server, pooled):
    """An action that times a create and its `1+1`, once the pools of those gateways are full."""

    def action():
        for gateway in pooled:
            gateway.wait_for_pool()
        time.sleep(0.2)
        start = time.perf_counter()
        client = kind(server)
        assert client.run("1+1") == "2"
        ms = (time.perf_counter() - start) * 1000
        client.close()
        return ms

    return action


def create(scene, report):
    pooled, empty = scene.cellgate(), scene.cellgate("--pool", 0)
    peer = scene.own(Server("gateway", nagle=False))

    actions = {
        "cellgate, from the pool": first_result(HttpSession, pooled, [pooled]),
        "cellgate, from the pool, WebSocket": first_result(WebSocketKernel, pooled, [pooled]),
        "cellgate, pool empty, pandas imported": first_result(HttpSession, empty, [pooled]),
        "Kernel Gateway without Nagle, no pandas": first_result(WebSocketKernel, peer, [pooled]),
    }
    ms = report.all("Create to first result", interleave(actions, 15), "ms")
    pool, _, restore, theirs = ms.values()
    bare = saveable_kernel(scene)
    copies = [bare.copy() for _ in range(7)]
    report.figure("runsc alone: restore", [each[1] for each in copies], "ms")
    report.figure(
        "runsc alone: restore, to `kernel_info`", [sum(each[1:]) for each in copies], "ms"
    )
    report.target("First result from the pool ÷ Kernel Gateway", pool / theirs, most=1 / 40)
    report.target("First result, pool empty ÷ Kernel Gateway", restore / theirs, most=0.4)


def rate(seconds, action):
    """How often a second the clients can do `action`, which takes a client's number."""
    start = time.perf_counter()

    def work(number):
        count = 0
        while time.perf_counter() - start < seconds:
            action(number)
            count += 1
        return count

    return sum(at_once(work, range(ONE_SHOT_CLIENTS))) / (time.perf_counter() - start)


def one_shot(scene, report):
    def serving(server):
        clients = [Http(server) for _ in range(ONE_SHOT_CLIENTS)]

        def ask(number):
            assert clients[number].call("POST", "/execute", {"code": "1+1"})["output"] == "2"

        return rate(ONE_SHOT_S, ask)

    theirs = report.figure("One-shot: FastAPI", serving(scene.own(Server("fastapi"))), "/s")
    ours = report.figure("One-shot: cellgate", serving(scene.cellgate()), "/s")
    bare = scene.own(BareKernel(True))
    empty = rate(10, lambda number: bare.run_nothing(f"empty-{number}"))
    report.figure("runsc alone: sandboxes that run only `true`", empty, "/s")
    report.target("One-shot rate ÷ FastAPI service", ours / theirs, least=3)


def fork(scene, report):
    session = scene.own(HttpSession(scene.cellgate("--pool", 0)))
    bare = saveable_kernel(scene)

    def ours():
        copies = []
        ms = timed(lambda: copies.extend(session.call("POST", f"{session.path}/fork")["sessions"]))
        session.call("DELETE", f"/v1/sessions/{copies[0]['id']}")
        return ms

    actions = {"cellgate": ours, "runsc alone, to `kernel_info`": lambda: sum(bare.copy())}
    forked, copied = report.all("Fork", interleave(actions, 9), "ms").values()
    report.target("Fork ÷ bare checkpoint and restore", forked / copied, most=1.25)


MEASURES = {"create": create, "one-shot": one_shot, "fork": fork}
