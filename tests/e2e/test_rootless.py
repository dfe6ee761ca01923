"""A gateway that an ordinary user starts."""

import pytest
from harness import refusal
from system_calls import assert_filtered


@pytest.fixture(scope="module")
def rootless(module_gateway):
    return module_gateway("--preload=", user="nobody")


def test_kernels_still_run_in_gvisor(rootless):
    (rootless.folder / "outside").write_text("host")
    with rootless.create() as session:
        session.upload("inside", b"workspace")
        session.run("import os, subprocess")
        assert "gVisor" in session.value("subprocess.getoutput('dmesg')")
        assert session.value("open('inside').read()") == "workspace"
        assert not session.value(f"os.path.exists('{rootless.folder}/outside')")
        assert_filtered(session)
        assert session.execute("while True: pass", timeout=0.2)["status"] == "timeout"


def test_it_says_what_it_cannot_enforce(rootless, gateway):
    info = rootless.call("GET", "/v1/info")
    assert info["rootless"] and info["warnings"]
    assert not any(info["limits"][name] for name in ("memory_mb", "cpus", "disk_mb"))
    assert all(warning in rootless.log + rootless.stdout for warning in info["warnings"])
    as_root = gateway.call("GET", "/v1/info")
    assert all(as_root["limits"].values()) and not as_root["rootless"]


def test_a_limit_that_cannot_be_enforced_is_refused(rootless):
    response = rootless.post("/v1/sessions", json={"limits": {"memory_mb": 256}})
    assert not response.ok
    assert "memory_mb" in refusal(response, response.status_code)["message"]


def test_sessions_fork_and_survive_a_restart(rootless):
    with rootless.create() as session:
        session.run("x = 1; open('file', 'w').write('kept')")
        (copy,) = session.fork()
        copy.run("x = 2; open('file', 'w').write('changed')")
        rootless.restart()
        assert session.value("[x, open('file').read()]") == [1, "kept"]
        assert copy.value("[x, open('file').read()]") == [2, "changed"]
