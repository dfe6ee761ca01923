"""Running cells in sessions that exist."""

import selectors
import time

from clients import HttpSession, WebSocketKernel
from harness import wait_for
from peers import TUNED, BareKernel, Server
from report import interleave, p99, timed


def trip(client):
    """An action that times one `1+1`."""

    def check():
        assert client.run("1+1") == "2"

    return lambda: timed(check)


def cpu_s(pid):
    """Of all its threads, to the nanosecond."""
    return time.clock_gettime((~pid << 3) | 2)


def round_trip(scene, report):
    gateway = scene.cellgate("--freeze-after", "never")
    clients = {
        "cellgate, HTTP": HttpSession(gateway),
        "cellgate, WebSocket": WebSocketKernel(gateway),
        "bare client, stock kernel, unsandboxed": BareKernel(False),
        "bare client, stock kernel in gVisor": BareKernel(True),
        "bare client, cellgate's kernel in gVisor": BareKernel(True, TUNED),
    }
    for client in clients.values():
        scene.own(client)
    for kind, name in (("gateway", "Kernel Gateway"), ("server", "Jupyter Server")):
        for nagle in (True, False):
            client = scene.own(WebSocketKernel(scene.own(Server(kind, nagle))))
            clients[name + ("" if nagle else " without Nagle")] = client
    gateway.wait_for_pool()
    actions = {name: trip(client) for name, client in clients.items()}
    interleave(actions, 1, 20)
    ms = report.all("`1+1`", interleave(actions, 20, 15), "ms")
    http, socket, host, stock, tuned = list(ms.values())[:5]
    report.target("HTTP round trip ÷ bare unsandboxed kernel", http / host, most=1)
    report.target("WebSocket round trip ÷ bare unsandboxed kernel", socket / host, most=1)
    report.target("HTTP round trip ÷ bare stock kernel in gVisor", http / stock, most=1.3)
    report.target("HTTP round trip ÷ bare client to the same kernel", http / tuned, most=1.1)


def thaw(scene, report):
    gateway = scene.cellgate("--freeze-after", 0.3)
    frozen = scene.own(HttpSession(gateway))
    awake = scene.own(HttpSession(scene.cellgate("--freeze-after", "never")))
    gateway.wait_for_pool()

    def after_freezing():
        wait_for(lambda: frozen.call("GET", frozen.path)["frozen"], "the session to freeze")
        time.sleep(0.1)
        return trip(frozen)()

    def after_resting():
        time.sleep(0.5)
        return trip(awake)()

    actions = {"frozen": after_freezing, "awake, after as long a rest": after_resting}
    ms = report.all("`1+1` in a session that is", interleave(actions, 25), "ms")
    cold, warm = ms.values()
    report.target("Round trips that thawing adds", (cold - warm) / warm, most=1)


def cells_a_second(kernels, seconds):
    with selectors.DefaultSelector() as selector:
        for kernel in kernels:
            selector.register(kernel.socket.sock, selectors.EVENT_READ, kernel)
            kernel.send("1+1")
        start, count = time.perf_counter(), 0
        while selector.get_map():
            for key, _ in selector.select():
                if not key.data.receive():
                    continue
                assert key.data.progress.result == "2"
                count += 1
                if time.perf_counter() - start < seconds:
                    key.data.send("1+1")
                else:
                    selector.unregister(key.fileobj)
    return count / (time.perf_counter() - start)


def throughput(scene, report):
    servers = {
        "cellgate": scene.cellgate("--freeze-after", 0.2),
        "Kernel Gateway": scene.own(Server("gateway")),
        "Kernel Gateway without Nagle": scene.own(Server("gateway", nagle=False)),
    }

    def action(server):
        kernels = [scene.own(WebSocketKernel(server)) for _ in range(16)]
        cells_a_second(kernels, 1)
        # The pause lets our idle sandboxes freeze before a peer's turn.
        return lambda: (cells_a_second(kernels, 3), time.sleep(1))[0]

    actions = {name: action(server) for name, server in servers.items()}
    ours, *theirs = report.all("16 sessions", interleave(actions, 3), "cells/s").values()
    report.target("Cells a second over 16 sessions ÷ Kernel Gateway", ours / max(theirs), least=1.5)


def relay_cpu(scene, report):
    servers = {"cellgate": scene.cellgate(), "Kernel Gateway": scene.own(Server("gateway"))}
    kernels = {name: scene.own(WebSocketKernel(server)) for name, server in servers.items()}

    def cost(name, code, per):
        def action():
            before = cpu_s(servers[name].pid)
            kernels[name].run(code)
            return (cpu_s(servers[name].pid) - before) / per(kernels[name].progress)

        return action

    large, small = "for _ in range(50): print('x' * 10**6", "for i in range(3000): print(i"
    loads = {
        "MB": (f"{large}, flush=True)", lambda seen: seen.text / 1e9, "ms"),
        "message": (f"{small}, flush=True)", lambda seen: seen.messages / 1e6, "µs"),
    }
    for what, (code, per, unit) in loads.items():
        actions = {name: cost(name, code, per) for name in servers}
        ours, theirs = report.all(f"Gateway CPU per {what}", interleave(actions, 5), unit).values()
        report.target(f"Gateway CPU per {what} ÷ Kernel Gateway", ours / theirs, most=0.1)


def flood(scene, report):
    gateway = scene.cellgate("--freeze-after", "never")
    quiet, loud = (scene.own(HttpSession(gateway)) for _ in range(2))
    gateway.wait_for_pool()
    alone, beside = [], []
    for _ in range(5):
        alone += [trip(quiet)() for _ in range(200)]
        cell = {"code": "while True: print('x' * 10000)", "timeout": 600, "wait": False}
        loud.call("POST", f"{loud.path}/execute", cell)
        time.sleep(0.2)
        beside += [trip(quiet)() for _ in range(200)]
        assert loud.call("GET", loud.path)["state"] == "busy"
        loud.call("POST", f"{loud.path}/interrupt")
        loud.run("0")
        time.sleep(0.5)
    report.all("A quiet session's `1+1`", {"alone": alone, "beside a flood": beside}, "ms")
    report.target("p99 beside a flood ÷ p99 alone", p99(beside) / p99(alone), most=3)


MEASURES = {
    "round-trip": round_trip,
    "thaw": thaw,
    "throughput": throughput,
    "relay-cpu": relay_cpu,
    "flood": flood,
}
