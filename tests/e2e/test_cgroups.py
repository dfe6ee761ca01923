"""All that depends on the version of cgroups, in one light test that tests/in-vm also runs."""

from harness import wait_for


def test_limits_freezing_and_removal(start_gateway):
    flags = ["--preload", "", "--pool", 1, "--start-timeout", 600, "--interrupt-grace", 60]
    gateway = start_gateway(*flags, prepared=False)
    info = gateway.call("GET", "/v1/info")
    assert all(info["limits"].values()), info["warnings"]
    wait_for(lambda: gateway.template()["pool"]["ready"], "the pool", timeout=900)

    session = gateway.create(limits={"memory_mb": 200, "cpus": 0.5, "processes": 64})
    before = session.describe()["usage"]
    result = session.run("import time; x = time.time() + 1\nwhile time.time() < x: pass")
    usage = session.describe()["usage"]
    assert 0 < usage["cpu_seconds"] - before["cpu_seconds"] < result["duration_ms"] / 2000 + 0.3
    assert 20 < usage["memory_mb"] < 200
    caps = [folder / "pids.max" for folder in gateway.footprint.cgroups()]
    assert f"{4 * 64 + 512}\n" in [cap.read_text() for cap in caps if cap.exists()]

    session.act("pause")
    wait_for(gateway.footprint.is_still, "the sandboxes to freeze")
    session.run("x = 42")
    gateway.kill()
    wait_for(gateway.footprint.is_still, "the launcher to freeze the sandbox")
    gateway.start()
    session.wait_for_state("idle")
    session.act("hibernate")
    assert session.value("x") == 42

    result = session.execute("hoard = [b'x' * 2**24 for _ in range(64)]")
    assert result["error"]["evalue"] == "out of memory: limit 200 MB"
