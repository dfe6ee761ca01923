"""Replacing runsc, and what each of its releases needs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import footprint
import pytest
from harness import Gateway, Session, refusal, wait_for

BOTH = "[x, open('file').read()]"
# It stands for a release, and says how it was started in place of starting a sandbox.
REPORTER = """#!/usr/bin/python3
import ctypes, errno, json, platform, sys
if "--version" in sys.argv:
    sys.exit(print("runsc version release-{release}.0"))
seccomp = dict(x86_64=317, aarch64=277)[platform.machine()]
ctypes.CDLL(None, use_errno=True).syscall(seccomp, 1, 8, None)
kept = json.load(open("/run/bundle/config.json"))["process"]["capabilities"]["effective"]
sys.exit(f"notifications: {{ctypes.get_errno() != errno.EINVAL}}, capabilities: {{kept}}")
"""


@pytest.fixture(scope="module")
def real(prepared_state: Path) -> Path:
    """A copy of the runsc that the gateway finds on this machine."""
    (program,) = prepared_state.glob("runtimes/*/runsc")
    return program


def version_of(program: Path | str) -> str:
    return subprocess.check_output([program, "--version"], text=True).split()[2]


def install(real: Path, folder: Path, days_later: int = 0) -> str:
    """Writes over the folder's runsc in place, with another date in its version. Returns that."""
    version = version_of(real)
    other = re.sub(r"20\d{6}", lambda date: str(int(date[0]) + days_later), version, count=1)
    for source in (real, *real.parent.glob("gvisor-bin/*")):
        target = folder / source.relative_to(real.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes().replace(version.encode(), other.encode()))
        target.chmod(0o755)
    assert version_of(folder / "runsc") == other
    return other


def kept_versions(gateway: Gateway) -> set[str]:
    records = gateway.state_dir.glob("runtimes/*/build.json")
    return {json.loads(record.read_text())["version"] for record in records}


def running_versions(gateway: Gateway) -> list[str]:
    """Of the programs that the sandboxes' gofers run."""
    programs = [
        f"/proc/{pid}/exe"
        for pid in gateway.footprint.sandbox_processes()
        if footprint.read(f"/proc/{pid}/cmdline").startswith("runsc-gofer\0")
    ]
    return sorted(map(version_of, programs))


def filled(gateway: Gateway) -> Session:
    session = gateway.create()
    session.run("x = 42; open('file', 'w').write('kept')")
    return session


def test_a_replaced_build_is_kept_for_as_long_as_it_is_needed(start_gateway, real: Path) -> None:
    gateway = start_gateway("--preload=", started=False)
    folder = gateway.folder / "bin"
    gateway.env["CELLGATE_RUNSC"] = str(folder / "runsc")
    old = install(real, folder)
    asleep, running = filled(gateway.start()), filled(gateway)
    snapshot = asleep.snapshot()["id"]
    asleep.act("hibernate")
    new = install(real, folder, days_later=1)
    gateway.kill()
    gateway.start()

    fresh = filled(gateway)
    assert asleep.value(BOTH) == running.value(BOTH) == [42, "kept"]
    wait_for(lambda: len(gateway.footprint.sandboxes()) == 3, "the template's sandbox to go")
    assert running_versions(gateway) == [old, old, new]
    gateway.restart()
    assert running.value(BOTH) == fresh.value(BOTH) == [42, "kept"]

    asleep.delete()
    running.act("restart")
    restored = gateway.create(snapshot=snapshot)
    assert restored.value(BOTH) == [42, "kept"]
    restored.act("restart")
    aside = gateway.state_dir / "set-aside/snapshots" / snapshot
    aside.mkdir(parents=True)
    shutil.copy(gateway.state_dir / "snapshots" / snapshot / "manifest.json", aside)
    gateway.call("DELETE", f"/v1/snapshots/{snapshot}", status=204)
    assert kept_versions(gateway.restart()) == {old, new}
    shutil.rmtree(aside)
    fresh.delete()
    wait_for(lambda: len(os.listdir(gateway.state_dir / "runtimes")) == 1, "the old build to go")
    assert kept_versions(gateway) == {new}


def remove_checksums_and_builds(state_dir: Path) -> None:
    """Leaves the snapshots as the first release wrote them."""
    shutil.rmtree(state_dir / "runtimes")
    for path in state_dir.glob("snapshots/*/manifest.json"):
        manifest = json.loads(path.read_text())
        del manifest["checksum"], manifest["checksums"], manifest["origin"]["runtime_build"]
        path.write_text(json.dumps(manifest))


def test_a_snapshot_that_names_only_a_version_gets_that_build(start_gateway, real: Path) -> None:
    gateway = start_gateway("--preload=", started=False)
    first, second = gateway.folder / "first", gateway.folder / "second"
    old = install(real, first, days_later=1)
    gateway.env |= {"CELLGATE_RUNSC": "", "PATH": f"{first}:{second}"}
    session = filled(gateway.start())
    assert gateway.call("GET", "/v1/info")["runtime_version"] == old
    snapshot = session.snapshot()["id"]
    gateway.stop()
    remove_checksums_and_builds(gateway.state_dir)
    new = install(real, second, days_later=2)

    away = first.rename(gateway.folder / "away")
    message = refusal(gateway.start().post(f"{session.path}/resume"), 501)["message"]
    assert f"made by runsc {old}" in message and "PATH" in message
    assert session.download("file") == b"kept"

    away.rename(first)
    assert gateway.restart().call("GET", "/v1/info")["runtime_version"] == new
    shutil.rmtree(first)
    assert session.value(BOTH) == gateway.create(snapshot=snapshot).value(BOTH) == [42, "kept"]


def test_a_freeze_kills_no_process(session: Session) -> None:
    """Left to itself, gVisor since 20250625 loses one in a few dozen rounds."""
    for _ in range(40):
        session.act("pause")
        assert session.value("__import__('subprocess').getoutput('echo a | cat | cat')") == "a"


@pytest.mark.parametrize(
    "release, outdated", [(20250625, True), (20260830, True), (20260831, False)]
)
def test_each_release_is_started_as_it_needs(start_gateway, release: int, outdated: bool) -> None:
    gateway = start_gateway(user="nobody", started=False)
    runsc = gateway.folder / "runsc"
    runsc.write_text(REPORTER.format(release=release))
    runsc.chmod(0o755)
    gateway.env["CELLGATE_RUNSC"] = str(runsc)
    message = refusal(gateway.start().post("/v1/sessions"), 503)["message"]
    assert "notifications: False, capabilities: ['CAP_SETFCAP']" in message
    advice = f"release-{release}.0 is older than release 20260831"
    assert (advice in gateway.log) == ("https://gvisor.dev/" in gateway.log) == outdated
