"""New sessions come from a snapshot and a pool, and look like fresh kernels."""

import time

import pytest
from harness import at_once, wait_for

KEY = "get_ipython().kernel.session.key.decode()"
# Copies of one boot share it, and no two boots do.
BOOT = "hash('boot')"


@pytest.fixture(scope="module")
def pooled(module_gateway):
    return module_gateway("--pool", 2)


def waiting(gateway):
    """The ids of the pool's sandboxes, once it is full and they are the only ones."""
    gateway.clear()
    gateway.wait_for_pool()
    wait_for(lambda: len(gateway.footprint.sandboxes()) == 2)
    return gateway.footprint.sandboxes()


def test_the_pool_uses_no_cpu(pooled):
    waiting(pooled)
    assert pooled.footprint.sandbox_processes()
    wait_for(pooled.footprint.is_still)


def test_env_and_limits_are_served_from_the_pool(pooled):
    before = waiting(pooled)
    limits = {"memory_mb": 1024, "cpus": 2, "processes": 99, "disk_mb": 50}
    with pooled.create(env={"TZ": "Asia/Tokyo", "KERNEL_USERNAME": "é"}, limits=limits) as session:
        session.run("import os, resource, shutil, subprocess, time")
        assert session.value("time.strftime('%z')") == "+0900"
        assert session.value("subprocess.getoutput('echo $KERNEL_USERNAME')") == "é"
        assert session.value("shutil.disk_usage('.').free") <= 55 << 20
        assert session.describe()["limits"] == limits
        session.act("restart")
        assert session.value("__import__('os').environ['TZ']") == "Asia/Tokyo"
    assert before - waiting(pooled)
    with pooled.create() as session:
        assert not session.value("'KERNEL_USERNAME' in __import__('os').environ")


def test_one_shots_are_served_from_the_pool(pooled):
    before = waiting(pooled)
    assert pooled.call("POST", "/execute", {"code": "6 * 7"})["result"] == "42"
    assert len(before - waiting(pooled)) == 1


def test_new_sessions_are_fresh_kernels_and_none_is_handed_out_twice(pooled):
    def first_impressions(_):
        session = pooled.create()
        first = session.run("[name for name in dir() if name[0] != '_']")
        assert first["execution_count"] == 1
        assert first["result"] == "['In', 'Out', 'exit', 'get_ipython', 'open', 'quit']"
        session.run("import os, sys\nassert 'pandas' in sys.modules and os.listdir() == []")
        session.run("import numpy, random, tempfile, uuid\nopen('taken', 'x').close()")
        return session.value(
            f"[{BOOT}, {KEY}, random.random(), numpy.random.rand(), os.urandom(8).hex(),"
            " str(uuid.uuid4()), tempfile.mkdtemp(), get_ipython().kernel.session.session]"
        )

    waiting(pooled)
    boots, *own = zip(*at_once(first_impressions, range(5)), strict=True)
    assert len(set(boots)) == 1
    assert [len(set(values)) for values in own] == [5] * len(own)


def test_the_clock_is_right_in_a_restored_kernel(session):
    before = time.time()
    assert before - 1 < session.value("__import__('time').time()") < time.time() + 1


def test_a_sandbox_that_died_in_the_pool_is_not_handed_out(pooled):
    waiting(pooled)
    pooled.footprint.kill_sandboxes()
    assert pooled.create().value("6 * 7") == 42


def test_the_templates_snapshot_is_reused_until_the_template_changes(start_gateway):
    gateway = start_gateway()
    with gateway.create() as session:
        boot = session.value(BOOT)
    with gateway.restart().create() as session:
        assert session.value(BOOT) == boot
    gateway.flags += ["--preload", "colorsys"]
    with gateway.restart().create() as session:
        assert session.value("sorted({'colorsys', 'pandas'} & set(__import__('sys').modules))") == [
            "colorsys"
        ]
    wait_for(lambda: len(list(gateway.state_dir.glob("snapshots/*"))) == 1)


def test_the_last_results_have_their_usual_names(session):
    assert session.value("_, list(Out)") == ["", []]
    session.run("5")
    session.run("6")
    assert session.run("_, __")["result"] == "(6, 5)"
