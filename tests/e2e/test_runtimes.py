"""--runtime runc and crun: the same sandbox on the host's own kernel."""

import os
import platform
import socket

import pytest
from footprint import CGROUPS, settle
from harness import refusal
from system_calls import assert_filtered

BARE = "[template python3]\npreload =\n"


@pytest.fixture(scope="module", params=["runc", "crun"])
def runtime(request):
    return request.param


@pytest.fixture(scope="module")
def gateway(module_gateway, runtime):
    return module_gateway("--runtime", runtime, config=BARE, prepared=False)


def cgroups_of(sandbox):
    return [folder for folder, _, _ in os.walk(CGROUPS) if sandbox in folder]


def test_the_runtime_is_named_with_a_warning(gateway, runtime):
    info = gateway.call("GET", "/v1/info")
    assert info["runtime"] == runtime and not info["abilities"]["isolation"]
    assert any("without gVisor" in warning for warning in info["warnings"])
    assert "without gVisor" in gateway.stdout + gateway.log


def test_cells_files_and_commands_work_and_checkpoints_are_refused(session):
    session.upload("in.txt", b"21")
    session.run("import platform; x = int(open('in.txt').read())")
    assert session.value("x * 2, platform.release()") == [42, platform.release()]
    assert session.act("commands", command="cat in.txt")["stdout"] == "21"
    assert session.execute("while True: pass", timeout=0.5)["status"] == "timeout"
    for action in ("fork", "hibernate", "snapshots"):
        response = session.client.post(f"{session.path}/{action}")
        assert "runsc" in refusal(response, 501)["message"]
    assert session.act("pause")["state"] == "paused"
    session.act("resume")
    assert session.value("x") == 21


def test_the_code_is_still_confined(gateway, session):
    session.run("import os, socket")
    status = dict(line.split(":\t") for line in session.value("list(open('/proc/self/status'))"))
    assert (int(status["CapBnd"], 16), int(status["NoNewPrivs"])) == (0, 1)
    assert session.value("os.getuid(), bool(os.statvfs('/').f_flag & os.ST_RDONLY)") == [1000, True]
    assert not session.value(
        f"os.path.exists('{gateway.folder}') or os.path.exists('/proc/{os.getpid()}')"
    )
    assert_filtered(session)
    assert gateway.token not in str(session.value("dict(os.environ)"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert session.value(f"socket.socket().connect_ex({listener.getsockname()})") != 0


def test_limits_hold_and_nothing_is_left(gateway):
    before = gateway.footprint.all_sandboxes()
    with gateway.create(limits={"memory_mb": 200, "processes": 40}) as session:
        session.run("import subprocess; children = []")
        result = session.execute(
            "for _ in range(99): children.append(subprocess.Popen(['sleep', '99']))"
        )
        assert result["error"]["ename"] == "BlockingIOError"
        assert 10 < session.value("len(children)") < 40
        assert session.describe()["usage"]["memory_mb"] > 20
        result = session.execute("x = b'x' * 400_000_000")
        assert result["status"] == "died" and "out of memory" in result["error"]["evalue"]
        assert session.value("1") == 1
        sandboxes = gateway.footprint.all_sandboxes() - before
    assert sandboxes and not settle(lambda: sum(map(cgroups_of, sandboxes), []))


def test_a_crash_of_the_gateway_keeps_the_variables_and_a_stop_keeps_the_files(gateway, session):
    session.run("x = open('kept', 'w').write('a')")
    gateway.kill()
    gateway.start()
    assert session.value("x") == 1
    gateway.restart()
    assert session.value("open('kept').read()") == "a"


def test_an_ordinary_user_can_use_it(start_gateway, runtime):
    with start_gateway("--runtime", runtime, config=BARE, user="nobody").create() as session:
        assert session.value("__import__('os').getuid(), open('a', 'w').write('b')") == [1000, 1]
