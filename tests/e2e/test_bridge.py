"""`cellgate kernelspec install` and `cellgate kernel`, under the tools that launch kernels."""

import json
import os
import signal
import socket
import subprocess
import sys
import unittest
from pathlib import Path

import jupyter_kernel_test
import nbformat
import pytest
from frontend import (
    begin,
    confine_jupyter,
    execute,
    install,
    kernel,
    output,
    parent_of,
    reply_to,
    running,
    wait_until_gone,
)
from harness import CELLGATE, WAIT_S, wait_for
from jupyter_client import write_connection_file


@pytest.fixture(scope="module")
def tenant(gateway):
    """Its sessions are the bridges' alone."""
    return gateway.tenant("bridge")


@pytest.fixture(autouse=True)
def spec_folder(tenant, tmp_path, monkeypatch):
    confine_jupyter(monkeypatch, tmp_path)
    install(tenant)
    yield tmp_path / "data/kernels/cellgate"
    wait_for(lambda: not tenant.sessions(), "the bridges' sessions to go")


def test_the_token_is_saved_where_only_its_owner_reads(tenant, spec_folder):
    spec = (spec_folder / "kernel.json").read_text()
    assert tenant.token not in spec
    assert (json.loads(spec)["language"], json.loads(spec)["metadata"]["debugger"]) == (
        "python",
        True,
    )
    assert (spec_folder / "gateway.json").stat().st_mode & 0o777 == 0o600
    for flags, named in [(["--template", "cobol"], "cobol"), (["--name", "../x"], "--name")]:
        done = tenant.cli("kernelspec", "install", *flags)
        assert done.returncode and named in done.stderr
    assert (spec_folder / "kernel.json").read_text() == spec


def test_the_saved_token_goes_to_no_other_gateway(spec_folder, tmp_path):
    file, _ = write_connection_file(str(tmp_path / "kernel.json"), ip="127.0.0.1", key=b"key")
    command = [CELLGATE, "kernel", "-f", file, "--gateway-file", spec_folder / "gateway.json"]
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.settimeout(WAIT_S)
        env = os.environ | {"CELLGATE_URL": f"http://127.0.0.1:{other.getsockname()[1]}"}
        with running(command, env=env), other.accept()[0] as connection:
            request = connection.recv(65536).decode()
    assert request.startswith("POST /api/sessions")
    assert json.loads((spec_folder / "gateway.json").read_text())["token"] not in request


def test_a_kernel_that_cannot_start_says_why(tenant, tmp_path):
    file, ports = write_connection_file(str(tmp_path / "kernel.json"), ip="127.0.0.1", key=b"key")
    (tmp_path / "empty.json").write_text("{}")

    def complaint(*flags):
        done = tenant.cli("kernel", *flags)
        assert done.returncode != 0
        return done.stderr

    assert "-f" in complaint()
    assert "not a Jupyter connection file" in complaint("-f", tmp_path / "empty.json")
    assert "cobol" in complaint("-f", file, "--template", "cobol")
    assert "token" in complaint("-f", file, "--token", "wrong")
    with socket.create_server(("127.0.0.1", ports["stdin_port"])):
        assert "in use" in complaint("-f", file)


def test_interrupt_restart_and_shutdown(tenant, monkeypatch):
    install(tenant, "--linger", WAIT_S)
    monkeypatch.setenv("KERNEL_GREETING", "hello")
    monkeypatch.setenv("HOST_SECRET", "private")
    with kernel() as (manager, client):
        (session,) = tenant.sessions()
        code = "import os; print(os.getenv('KERNEL_GREETING'), os.getenv('HOST_SECRET'), input())"
        hook = {"allow_stdin": True, "stdin_hook": lambda _: client.input("typed")}
        assert output(client, code, **hook) == "hello None typed\n"
        session.upload("kept", b"")
        id = begin(client, "while True: pass")
        manager.interrupt_kernel()
        assert reply_to(client, id)["ename"] == "KeyboardInterrupt"
        for now in (False, True):
            session.run("x = 1")
            manager.restart_kernel(now=now)
            client.wait_for_ready(WAIT_S)
            assert output(client, "import os; print('x' in dir(), os.path.exists('kept'))") == (
                "False True\n"
            )
        process = manager.provisioner.process
        reply = client.shutdown(reply=True, timeout=WAIT_S)
        assert reply["content"] == {"status": "ok", "restart": False}
        assert process.wait(WAIT_S) == 0
        assert not tenant.sessions()


def test_a_burst_loses_no_line_over_ipc(tmp_path):
    with kernel(transport="ipc", ip=str(tmp_path / "k")) as (_, client):
        text = output(client, "for i in range(1500): print(i, flush=True)")
        assert text.split() == [str(i) for i in range(1500)]
        id = client.is_complete("#" + "x" * (3 << 20))
        assert parent_of(client.get_shell_msg(timeout=WAIT_S)) == id
        assert execute(client, "import os; os._exit(3)")[0]["status"] == "error"
        assert output(client, "print(1)") == "1\n"


def test_the_session_goes_when_the_bridge_is_killed(tenant):
    install(tenant, "--linger", 1)
    with kernel() as (manager, client):
        (session,) = tenant.sessions()
        begin(client, "while True: pass")
        manager.signal_kernel(signal.SIGKILL)
        wait_until_gone(session)


def test_the_session_and_the_bridge_go_when_the_launcher_is_killed(tenant):
    install(tenant, "--linger", 3600)
    launcher = (
        "from jupyter_client.manager import start_new_kernel\n"
        "manager, _ = start_new_kernel(kernel_name='cellgate')\n"
        "print('ready', flush=True); input()"
    )
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with running([sys.executable, "-c", launcher], **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        (session,) = tenant.sessions()
        process.kill()
        wait_until_gone(session)
        assert process.stdout.read() == b"", "the bridge holds this pipe until it ends"


def test_a_joined_session_outlives_the_bridge_but_not_the_reverse(tenant):
    with tenant.create() as session:
        install(tenant, "--session", session.id)
        with kernel() as (_, client):
            output(client, "x = 42")
        assert session.value("x") == 42
        with kernel() as (manager, _):
            session.delete()
            assert manager.provisioner.process.wait(WAIT_S) == 1


class Conformance(jupyter_kernel_test.KernelTests):
    __test__ = False
    language_name, file_extension = "python", ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    completion_samples = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ["1", "def f(x):\n  return x\n\n\n"]
    incomplete_code_samples = ["print('''hello", "def f(x):\n  x"]
    invalid_code_samples = ["import = 7q"]
    code_page_something = "zip?"
    code_generate_error = "raise ValueError('no')"
    code_execute_result = [{"code": "6 * 7", "result": "42"}]
    code_display_data = [
        {"code": "display({'text/html': '<b>a</b>'}, raw=True)", "mime": "text/html"}
    ]
    code_history_pattern = "6 *"
    # Not "range": IPython calls the current session 0 there, in any kernel.
    supported_history_operations = ("tail", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


class Welcome(jupyter_kernel_test.IopubWelcomeTests):
    __test__ = False
    support_iopub_welcome = True


@pytest.mark.client
def test_jupyter_kernel_test_passes_whole():
    result, suite = unittest.TestResult(), unittest.TestSuite()
    for case in (Conformance, Welcome):
        case.kernel_name = "cellgate"
        suite.addTest(unittest.defaultTestLoader.loadTestsFromTestCase(case))
    suite.run(result)
    problems = [text for _, text in result.errors + result.failures]
    assert not problems, "\n".join(problems)
    assert [why for _, why in result.skipped] == ["History range not supported"]
    assert result.testsRun == 13


@pytest.mark.client
@pytest.mark.parametrize("tool", ["nbclient", "papermill"])
def test_a_notebook_runs(tool, tmp_path):
    cell = nbformat.v4.new_code_cell
    cells = [
        cell("n = 2", metadata={"tags": ["parameters"]}),
        cell("import os; print(n * 21, os.getcwd())"),
        cell("import matplotlib.pyplot as plt; plt.plot([1, n]);"),
    ]
    path = tmp_path / "a.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    command = {
        "nbclient": ["jupyter-execute", "--kernel_name=cellgate", "--inplace", path],
        "papermill": ["papermill", "-k", "cellgate", "-l", "python", "-p", "n", "3", path, path],
    }[tool]
    command[0] = Path(sys.executable).with_name(command[0])
    subprocess.run(command, check=True, timeout=WAIT_S)
    *_, product, plot = nbformat.read(path, 4).cells
    assert product.outputs[0].text == f"{63 if tool == 'papermill' else 42} /workspace\n"
    assert "image/png" in plot.outputs[0].data
