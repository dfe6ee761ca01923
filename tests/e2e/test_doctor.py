"""`cellgate doctor` tries a sandbox, and says what is wrong and how to fix it."""

import functools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import CELLGATE, WAIT_S, clean_environment

STEPS = [
    "start gateway",
    "start sandbox",
    "run cell",
    "pause sandbox",
    "save sandbox",
    "restore sandbox",
]


def doctor(*flags, env=None, program=CELLGATE, **options):
    done = subprocess.run(
        [program, "doctor", "--json", *flags],
        env=clean_environment() | (env or {}),
        capture_output=True,
        **options,
    )
    assert not done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report["ok"], {check["name"]: check for check in report["checks"]}


def steps_of(checks):
    return {name: check["status"] for name, check in checks.items() if name in STEPS}


@pytest.fixture
def folder():
    """The gateway gives up root, so pytest's private folders are of no use to it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:
        Path(path).chmod(0o755)
        yield Path(path)


@functools.cache
def real_runsc():
    return doctor("--image", "absent")[1]["runtime"]["message"].split(",")[0]


def runsc_with(folder, line):
    """The environment for a runsc that first runs a line of shell."""
    wrapper = folder / "runsc"
    wrapper.write_text(f'#!/bin/sh\n{line}\nexec {real_runsc()} "$@"\n')
    wrapper.chmod(0o755)
    return {"CELLGATE_RUNSC": str(wrapper)}


def test_this_machine_passes_beside_a_gateway_and_nothing_is_left(session, folder):
    gateway = session.client
    session.run("x = 1")
    flags = ["--listen", gateway.url.removeprefix("http://"), "--base-path", "/a", "--code", "1/0"]
    flags += ["--state-dir", folder / "a/b", "--user", "daemon"]
    ok, checks = doctor(*flags, env={"TMPDIR": str(folder)})
    checks.pop("security fixes", None)
    assert ok and {check["status"] for check in checks.values()} == {"ok"}
    assert {"runtime", "cgroups", "volumes", "checkpoints", "template python3"} <= set(checks)
    assert list(steps_of(checks)) == STEPS
    assert not list(folder.iterdir())
    assert session.value("x") == 1


@pytest.mark.parametrize(
    "verb, step",
    [("run", "start sandbox"), ("checkpoint", "save sandbox"), ("restore", "restore sandbox")],
)
def test_the_step_that_fails_is_named_with_its_cause(folder, verb, step):
    line = f'case " $* " in *" {verb} "*) echo "cannot {verb} today" >&2; exit 1; esac'
    ok, checks = doctor(env=runsc_with(folder, line) | {"TMPDIR": str(folder)})
    assert not ok and f"cannot {verb} today" in checks[step]["message"]
    assert steps_of(checks) == dict.fromkeys(STEPS[: STEPS.index(step)], "ok") | {step: "failed"}
    assert [each.name for each in folder.iterdir()] == ["runsc"]


def test_people_get_a_table():
    done = subprocess.run([CELLGATE, "doctor", "--image", "absent"], capture_output=True, text=True)
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("failed")]
    assert done.returncode == 1 and "cellgate image build absent" in line


@pytest.mark.parametrize(
    "flags, env, name, mend",
    [
        (["--pol", "1"], {}, "settings", "Did you mean --pool?"),
        ([], {"CELLGATE_RUNSC": "/nonexistent"}, "runtime", "./run --prepare"),
        (["--user", "no-such-account"], {}, "user", "useradd --system no-such-account"),
        (["--user", "root"], {}, "user", "ordinary account"),
        (["--state-dir", f"{__file__}/state"], {}, "state", "--state-dir"),
        (["--state-dir", __file__], {}, "state", "--state-dir"),
        (["--kernel", "absent"], {}, "template python3", "cellgate image list"),
    ],
)
def test_a_lack_fails_with_its_mend(flags, env, name, mend):
    ok, checks = doctor(*flags, env=env)
    assert not ok and mend in checks[name]["message"]
    assert [each for each in checks if checks[each]["status"] == "failed"] == [name]


def test_an_old_runsc_is_a_warning(folder):
    line = '[ "$1" != --version ] || exec echo runsc version 0.0~20221219.0'
    ok, checks = doctor(env=runsc_with(folder, line))
    assert ok and checks["checkpoints"]["status"] == "warning"
    assert "20240729" in checks["checkpoints"]["message"]
    assert checks["security fixes"]["status"] == "warning"
    assert "install a current one" in checks["security fixes"]["message"]
    assert list(steps_of(checks)) == STEPS[:-2]


def test_an_ordinary_user_is_told_what_needs_root():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        shutil.chown(home, "nobody")
        program = Path(shutil.copy(CELLGATE, home))
        ok, checks = doctor(env={"HOME": home}, program=program, user="nobody", cwd=home)
    assert ok
    for name in ("cgroups", "volumes"):
        assert checks[name]["status"] == "warning" and "as root" in checks[name]["message"]
    assert list(steps_of(checks)) == [step for step in STEPS if step != "pause sandbox"]


@pytest.mark.parametrize("restricted", [0, 1])
def test_apparmor_is_named_when_it_restricts_user_namespaces(folder, restricted):
    """A chroot refuses user namespaces, and a tmpfs has Ubuntu's setting."""
    program = shutil.copy(CELLGATE, folder)
    script = f"""set -e
        mount -t tmpfs tmpfs /proc/sys/kernel
        echo {restricted} >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        mount --rbind / /mnt
        exec chroot --userspec=nobody /mnt {program} serve --ephemeral --listen 127.0.0.1:0"""
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_S)
    assert done.returncode == 1 and "namespace" in done.stderr
    assert ("AppArmor" in done.stderr) == bool(restricted)
    assert (f'"{program}" flags=(unconfined) {{ userns, }}' in done.stderr) == bool(restricted)
