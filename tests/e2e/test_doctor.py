"""`cellgate doctor` finds each lack and names its mend."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import CELLGATE, clean_environment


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


def test_this_machine_passes_and_nothing_is_made(tmp_path):
    ok, checks = doctor("--state-dir", tmp_path / "a/b", "--user", "daemon")
    assert ok and {check["status"] for check in checks.values()} == {"ok"}
    assert {"runtime", "cgroups", "volumes", "checkpoints", "template python3"} <= set(checks)
    assert not list(tmp_path.iterdir())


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


def test_an_old_runsc_is_a_warning(tmp_path):
    runsc = tmp_path / "runsc"
    runsc.write_text("#!/bin/sh\necho runsc version 0.0~20221219.0\n")
    runsc.chmod(0o755)
    ok, checks = doctor(env={"CELLGATE_RUNSC": str(runsc)})
    assert ok and checks["checkpoints"]["status"] == "warning"
    assert "20240729" in checks["checkpoints"]["message"]


def test_an_ordinary_user_is_told_what_needs_root():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        shutil.chown(home, "nobody")
        program = Path(shutil.copy(CELLGATE, home))
        ok, checks = doctor(env={"HOME": home}, program=program, user="nobody", cwd=home)
    assert ok
    for name in ("cgroups", "volumes"):
        assert checks[name]["status"] == "warning" and "as root" in checks[name]["message"]
