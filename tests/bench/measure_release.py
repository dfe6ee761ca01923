"""This build beside the last release."""

from clients import HttpSession, WebSocketKernel
from harness import RELEASE, Gateway
from measure_cells import trip
from measure_starts import first_result
from report import interleave

KINDS = {"HTTP": HttpSession, "WebSocket": WebSocketKernel}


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
