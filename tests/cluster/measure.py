"""What a session costs. Run it as: tests/cluster/run --with python tests/cluster/measure.py"""

import json
import re
import statistics
import subprocess
import time
from pathlib import Path

from cluster import Deployment, get, pod_of
from harness import Gateway, Session, wait_for
from node import kubectl

SESSIONS = 8
IDLE_S = 10


def number(path, name):
    return int(re.search(rf"^{name}:?\s+(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def timed(action):
    start = time.monotonic()
    result = action()
    return time.monotonic() - start, result


def cgroup_of(pod, controller):
    return next(Path("/sys/fs/cgroup", controller).glob(f"kubepods/**/pod{pod['metadata']['uid']}"))


def cpu_s(pods):
    return sum(int((cgroup_of(pod, "cpuacct") / "cpuacct.usage").read_text()) for pod in pods) / 1e9


def use_of(replica):
    tasks = subprocess.check_output(["ctr", "-n", "k8s.io", "tasks", "ls"], text=True)
    process = Path("/proc", re.search(rf"{replica.container}\s+(\d+)", tasks)[1])
    return {
        "kB": number(process / "status", "RssAnon"),
        "threads": number(process / "status", "Threads"),
        "descriptors": len(list((process / "fd").iterdir())),
    }


def shim_memory_mb():
    shims = subprocess.check_output(["pgrep", "-f", "containerd-shim"], text=True).split()
    return statistics.mean(number(f"/proc/{pid}/status", "RssAnon") for pid in shims) / 1024


def main():
    gateway = Deployment()
    leader, follower = gateway.replicas()

    def fill_pool():
        wait_for(lambda: Gateway.template(gateway)["pool"]["ready"] == 2, "the pool")

    def take_from_pool(_):
        seconds, _ = timed(gateway.create)
        fill_pool()
        return seconds

    fill_pool()
    before, starts = use_of(leader), []
    for _ in range(SESSIONS):
        starts.append(timed(lambda: gateway.create(template="preloaded")))
        starts[-1][1].run("import pandas; pandas.DataFrame({'a': range(1000)}).describe()")
    after = use_of(leader)
    sessions = [session for _, session in starts]
    pods = get("pods", *map(pod_of, sessions))["items"]
    used_s = cpu_s(pods)
    time.sleep(IDLE_S)
    settled_s = cpu_s(pods)
    time.sleep(IDLE_S)
    stats = [cgroup_of(pod, "memory") for pod in pods]
    record = kubectl(
        "get",
        f"--raw=/api/v1/namespaces/cellgate-sessions/secrets/cellgate-session-{sessions[0].id}",
    )
    figures = {
        "pod, idle millicores": (cpu_s(pods) - settled_s) / IDLE_S / SESSIONS * 1000,
        "pod, CPU seconds to start": used_s / SESSIONS,
        "pod, working set MB": statistics.median(
            int((folder / "memory.usage_in_bytes").read_text())
            - number(folder / "memory.stat", "total_inactive_file")
            for folder in stats
        )
        / 2**20,
        "shim, MB": shim_memory_mb(),
        **{f"leader, {name}": (after[name] - before[name]) / SESSIONS for name in after},
        "pod and record, JSON kB": (len(json.dumps(pods[0])) + len(record)) / 1000,
        "create with a new pod, s": statistics.median(seconds for seconds, _ in starts),
        "create from the pool, ms": statistics.median(map(take_from_pool, range(3))) * 1000,
    }
    for name, replica in (("leader", leader), ("follower", follower)):
        session = Session(replica, sessions[0].id)
        figures[f"cell through the {name}, ms"] = 1000 * statistics.median(
            timed(lambda session=session: session.run("1"))[0] for _ in range(50)
        )
    leader.lose()
    follower.http.close()
    figures["take-over after a loss, s"] = timed(
        lambda: Session(follower, sessions[0].id).run("1")
    )[0]
    for name, value in figures.items():
        print(f"{name:32}{value:10.1f}")


if __name__ == "__main__":
    main()
