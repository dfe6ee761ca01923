"""This build beside the last release."""

import time

from clients import HttpSession, WebSocketKernel
from harness import RELEASE, Gateway
from measure_cells import trip
from report import interleave

KINDS = {"HTTP": HttpSession, "WebSocket": WebSocketKernel}


def first_result(kind, server, gateways):
    def action():
        for each in gateways:
            each.wait_for_pool()
        time.sleep(0.2)
        start = time.perf_counter()
        client = kind(server)
        assert client.run("1+1") == "2"
        ms = (time.perf_counter() - start) * 1000
        client.close()
        return ms

    return action


def release(scene, report):
    flags = "--pool", 2, "--freeze-after", "never"
    old = scene.own(Gateway(*flags))
    old.program = RELEASE
    gateways = {"this build": scene.cellgate(*flags), "the last release": old.start()}
    for door, kind in KINDS.items():
        starts = {name: first_result(kind, g, gateways.values()) for name, g in gateways.items()}
        samples = interleave(starts, 40)
        ours, theirs = report.all(f"From the pool, {door}", samples, "ms").values()
        report.target(f"First result from the pool, {door} ÷ last release", ours / theirs, most=1.1)
    for door, kind in KINDS.items():
        trips = {name: trip(scene.own(kind(gateway))) for name, gateway in gateways.items()}
        for gateway in gateways.values():
            gateway.wait_for_pool()
        interleave(trips, 1, 20)
        ours, theirs = report.all(f"`1+1`, {door}", interleave(trips, 60, 15), "ms").values()
        report.target(f"{door} round trip ÷ last release", ours / theirs, most=1.1)


MEASURES = {"release": release}
