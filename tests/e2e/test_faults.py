"""Faults of the machine give clear errors, and the gateway recovers. And it is built to resist."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import footprint
import pytest
from harness import CELLGATE, WAIT_S, is_sanitized, refusal, wait_for

# Stands for runsc, which the launcher runs without an environment.
WRAPPER = """#!/bin/sh
if [ -e {folder}/hold ]; then echo $$ $PPID >{folder}/held; exec sleep 1000; fi
exec {runsc} "$@"
"""


@pytest.fixture(scope="module")
def faulty(module_gateway, prepared_state):
    """A gateway with a small disk of its own, and a runsc that can be held up."""
    gateway = module_gateway(prepared=False, started=False)
    gateway.use_small_disk(1024)
    subprocess.run(["cp", "-a", f"{prepared_state}/.", gateway.state_dir], check=True)
    (runsc,) = prepared_state.glob("runtimes/*/runsc")
    runsc = shutil.copytree(runsc.parent, gateway.folder / "real") / runsc.name
    wrapper = gateway.folder / "runsc"
    wrapper.write_text(WRAPPER.format(folder=gateway.folder, runsc=runsc))
    wrapper.chmod(0o755)
    gateway.env["CELLGATE_RUNSC"] = str(wrapper)
    return gateway.start()


@pytest.fixture
def kept(faulty):
    """A session that must come through whole, with nothing else left beside it."""
    session = faulty.create()
    session.run("x = 42; open('file', 'w').write('kept')")
    yield session
    assert session.value("[x, open('file').read()]") == [42, "kept"]
    session.delete()
    wait_for(lambda: not faulty.footprint.sandboxes(), "the sandboxes to go")
    wait_for(lambda: not os.listdir(faulty.state_dir / "volumes"), "the volumes to go")
    wait_for(lambda: len(os.listdir(faulty.state_dir / "snapshots")) == 1, "the snapshots to go")


@contextlib.contextmanager
def full_disk(gateway, but_for_mb=0):
    filler = gateway.state_dir / "filler"
    with open(filler, "wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(filler).free - (8 << 20))
        file.seek(0, os.SEEK_END)
        with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
            while True:
                file.write(bytes(1 << 20))
        file.truncate(file.tell() - (but_for_mb << 20))
    try:
        yield
    finally:
        filler.unlink()
    # A create looks at the disk at once, so a workspace's cap is lifted before its next cell.
    gateway.create().delete()


def test_a_disk_too_full_for_a_snapshot_loses_nothing(faulty, kept):
    with full_disk(faulty, but_for_mb=8):
        for action in ("hibernate", "fork"):
            assert refusal(faulty.post(f"{kept.path}/{action}"), 507)["code"] == "disk_full"
            assert kept.value("x") == 42
    assert kept.act("hibernate")["state"] == "hibernated"


def test_a_full_disk_refuses_new_work_and_lets_sessions_be_deleted(faulty, kept):
    doomed = faulty.create()
    with full_disk(faulty):
        assert refusal(faulty.post("/v1/sessions"), 507)["code"] == "disk_full"
        unrecorded = faulty.post(f"{kept.path}/execute", json={"code": "x = 0" + " " * 500_000})
        assert refusal(unrecorded, 503)["code"] == "audit_unavailable"
        assert faulty.delete(doomed.path).status_code == 204


def test_on_a_nearly_full_disk_writes_fail_and_are_not_lost(faulty, kept):
    write = "with open('big', 'wb') as f: f.write(b'x' * (64 << 20))"
    told = faulty.log.count("disk.low")
    with full_disk(faulty, but_for_mb=32):
        wait_for(lambda: faulty.log.count("disk.low") > told, "the gateway to notice")
        assert "No space left" in kept.execute(write)["error"]["evalue"]
        assert refusal(faulty.put(f"{kept.path}/files/more", data=bytes(1 << 20)), 507)
        assert "min_free_disk_mb" in refusal(faulty.post("/v1/sessions"), 507)["message"]
        assert kept.download("file") == b"kept" and kept.describe()["usage"]["disk_mb"] < 100
        faulty.wait_for_pool()
    kept.run(write)
    assert kept.download("big") == b"x" * (64 << 20)


def test_a_workspace_works_again_after_the_hosts_disk_was_full(faulty, kept):
    write = "with open('big', 'wb') as f: f.write(b'x' * (32 << 20)); f.flush(); os.fsync(f)"
    kept.run("import os; os.fsync(os.open('file', os.O_RDONLY))")
    with full_disk(faulty, but_for_mb=2):
        kept.execute(write)  # Whatever it reports, the host had no room for this.
    kept.run(write)
    assert kept.download("big") == b"x" * (32 << 20)


def test_without_descriptors_requests_fail_and_removals_are_made_up_for(faulty, kept):
    doomed = faulty.create()
    owner = (faulty.state_dir / "gateway").stat()

    def limit(most):
        command = ["prlimit", f"--pid={faulty.pid}", f"--nofile={most}:"]
        subprocess.run(command, user=owner.st_uid, group=owner.st_gid, check=True)

    # These requests share the connection that is open already.
    limit(3)
    try:
        assert refusal(faulty.post("/v1/sessions"), 503)["code"] == "out_of_descriptors"
        assert kept.value("x") == 42
        assert refusal(faulty.delete(doomed.path), 503)["code"] == "out_of_descriptors"
    finally:
        limit(512)
    faulty.create().delete()


def test_without_runsc_a_hibernated_session_waits_for_it(faulty, kept):
    kept.act("hibernate")
    (runsc,) = faulty.state_dir.glob("runtimes/*/runsc")
    away = runsc.rename(runsc.with_name("away"))
    try:
        for path in ("/v1/sessions", f"{kept.path}/resume"):
            message = refusal(faulty.post(path), 503)["message"]
            assert "runsc" in message and "No such file" in message
    finally:
        away.rename(runsc)
    faulty.create().delete()


@pytest.mark.parametrize("action", ["fork", "resume"])
@pytest.mark.parametrize(
    "victim, cause", [("runsc", "killed by signal 9"), ("worker", "launcher gave no answer")]
)
def test_a_step_that_is_killed_fails_only_its_request(faulty, kept, action, victim, cause):
    if action == "resume":
        kept.act("hibernate")
    hold, held = faulty.folder / "hold", faulty.folder / "held"
    held.unlink(missing_ok=True)
    hold.touch()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(faulty.post, f"{kept.path}/{action}")
        runsc, worker = map(int, wait_for(lambda: footprint.read(held).split(), "runsc"))
        hold.unlink()
        os.kill(runsc if victim == "runsc" else worker, signal.SIGKILL)
        assert cause in refusal(asked.result(), 503)["message"]
    wait_for(lambda: not footprint.read(f"/proc/{runsc}/cmdline"), "runsc to end")


def test_a_killed_launcher_is_replaced(faulty, kept):
    (launcher,) = faulty.footprint.named("cellgate-launch")
    os.kill(launcher, signal.SIGKILL)
    wait_for(lambda: set(faulty.footprint.named("cellgate-launch")) - {launcher}, "a new launcher")
    faulty.create().delete()


def test_with_its_keeper_gone_too_the_gateway_ends_and_its_next_start_has_all(faulty, kept):
    for name in ("cellgate-keeper", "cellgate-launch"):
        (pid,) = faulty.footprint.named(name)
        os.kill(pid, signal.SIGKILL)
    assert faulty.process.wait(WAIT_S) == 1 and "the launcher has ended" in faulty.log
    faulty.start()


def test_only_the_launcher_is_root_and_it_has_no_listener(faulty, kept):
    def status(pid):
        return dict(re.findall(r"(\w+):\s*(.*)", Path(f"/proc/{pid}/status").read_text()))

    sandbox = faulty.footprint.sandbox_processes()
    assert len(sandbox) > 1
    for pid in {faulty.pid} | sandbox:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            assert "0" not in (status(pid)["Uid"] + " " + status(pid)["Gid"]).split()
    own = status(faulty.pid)
    assert (int(own["CapPrm"], 16), own["NoNewPrivs"]) == (0, "1")
    assert not re.search(r"Groups:.*\d", footprint.read(f"/proc/{faulty.pid}/status"))
    for name in ("cellgate-keeper", "cellgate-launch"):
        (pid,) = faulty.footprint.named(name)
        (only,) = [each[8:-1] for each in footprint.opened(pid) if each.startswith("socket:")]
        # A Unix socket without a name: nobody can connect to it.
        assert re.search(rf" {only}$", Path("/proc/net/unix").read_text(), re.MULTILINE)


def test_a_stop_does_not_wait_for_a_pool_that_has_yet_to_start(start_gateway):
    gateway = start_gateway("--pool", 60)
    wait_for(gateway.footprint.all_sandboxes, "the first launch")
    gateway.stop()
    assert len(gateway.footprint.all_sandboxes()) < 30


def test_another_user_can_take_the_state_folder_over(start_gateway):
    gateway = start_gateway("--user", "nobody")
    session = gateway.create()
    session.run("x = 42; open('file', 'w').write('a')")
    gateway.flags = ["--user", "daemon"]
    gateway.restart()
    assert session.value("[x, open('file', 'a').write('b')]") == [42, 1]
    assert "x = 42" in gateway.get("/v1/audit").text


def test_too_few_descriptors_for_runsc_are_named():
    for verb in ("doctor", "serve --ephemeral --listen 127.0.0.1:0"):
        command = ["prlimit", "--nofile=256", CELLGATE, *verb.split()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_S)
        assert done.returncode == 1 and "ulimit -n" in done.stdout + done.stderr


@pytest.mark.measures
def test_the_build_is_hardened():
    def read(*flags):
        return subprocess.check_output(["readelf", "--wide", *flags, CELLGATE], text=True)

    segments, symbols = read("--segments"), read("--dyn-syms")
    assert re.search(r"FLAGS_1.*NOW.*PIE", read("--dynamic")) and "GNU_RELRO" in segments
    assert re.search(r"GNU_STACK.* RW ", segments) and " RWE " not in segments
    assert "__stack_chk_fail" in symbols
    # The sanitizers take the place of the fortified functions.
    assert ("__asan_init" if is_sanitized() else "__snprintf_chk") in symbols
