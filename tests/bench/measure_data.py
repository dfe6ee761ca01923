"""Large files."""

import os
import subprocess

from clients import HttpSession
from peers import BareKernel
from report import interleave, timed

GROUP_BY = "int(pandas.read_csv('sales.csv').groupby('store')['units'].sum().sum())"


def curl(gateway, session, name, *arguments):
    url = f"{gateway.url}{session.path}/files/{name}"
    options = ["-sSf", "--noproxy", "*", "-H", f"Authorization: Bearer {gateway.token}"]
    subprocess.run(["curl", *options, *arguments, url], check=True, stdout=subprocess.DEVNULL)


def transfer(scene, report):
    gateway = scene.cellgate("--freeze-after", 0.2)
    session = scene.own(HttpSession(gateway))
    source, target = gateway.folder / "source", gateway.folder / "target"
    with source.open("wb") as file:
        for _ in range(1024):
            file.write(os.urandom(2**20))
    gateway.wait_for_pool()
    before = gateway.memory_kb()

    def fresh(action, *arguments):
        def run():
            target.unlink(missing_ok=True)
            os.sync()
            return 1024 / (timed(action, *arguments) / 1000)

        return run

    def upload():
        return fresh(curl, gateway, session, f"big{next(names)}", "-T", source)()

    names = iter(range(3))
    actions = {
        "cp": fresh(subprocess.check_call, ["cp", "--reflink=never", source, target]),
        "upload": upload,
        "download": fresh(curl, gateway, session, "big0", "-o", target),
    }
    copy, up, down = report.all("1 GiB", interleave(actions, 3), "MiB/s").values()
    subprocess.run(["cmp", source, target], check=True)
    report.target("Upload speed ÷ cp", up / copy, least=0.5)
    report.target("Download speed ÷ cp", down / copy, least=0.5)
    grown = (gateway.memory_kb("VmHWM") - before) / 1024
    report.target("Gateway's growth in transfers, MB", grown, most=16)


def group_by(scene, report):
    gateway, host = scene.cellgate("--freeze-after", 0.2), scene.own(BareKernel(False))
    # Neither side is short of memory or held to one core.
    session = scene.own(HttpSession(gateway, limits={"memory_mb": 8192, "cpus": os.cpu_count()}))
    rows = "".join(
        f"2026-01-{i % 28 + 1:02},store-{i % 97},{i % 5003},{i % 9},{i % 1000 / 7:.6f},{i}\n"
        for i in range(100_000)
    )
    repeats = 10**9 // len(rows) + 1
    with (host.folder / "sales.csv").open("w") as file:
        file.write("day,store,item,units,price,order\n")
        file.writelines([rows] * repeats)
    curl(gateway, session, "sales.csv", "-T", host.folder / "sales.csv")
    os.sync()
    expected = str(repeats * sum(i % 9 for i in range(100_000)))

    def action(client):
        def check():
            assert client.run(GROUP_BY) == expected

        client.run("import pandas")
        return lambda: timed(check) / 1000

    actions = {"cellgate": action(session), "unsandboxed": action(host)}
    ours, theirs = report.all("Group-by over a 1 GB CSV", interleave(actions, 3), "s").values()
    report.target("Group-by time ÷ unsandboxed", ours / theirs, most=1.2)


MEASURES = {"transfer": transfer, "group-by": group_by}
