"""The in-sandbox launcher, run as a plain local kernel.

Set AGENT_PYTHON to another interpreter to check other releases of Python and ipykernel.
"""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import jupyter_kernel_test
import pytest
import zmq
from jupyter_client import BlockingKernelClient
from jupyter_client.connect import write_connection_file

AGENT = Path(__file__).resolve().parents[2] / "sandbox" / "agent"
PYTHON = os.environ.get("AGENT_PYTHON", sys.executable)
WAIT_S = 120


@dataclass
class Cell:
    reply: dict
    messages: list

    def contents(self, kind):
        return [m["content"] for m in self.messages if m["msg_type"] == kind]

    def text(self, name="stdout"):
        return "".join(c["text"] for c in self.contents("stream") if c["name"] == name)


class Kernel:
    def __init__(self, folder, preload, transport):
        self.home = folder / "workspace"
        self.home.mkdir()
        self.file = folder / "connection.json"
        ip = "127.0.0.1" if transport == "tcp" else str(folder / "k")
        write_connection_file(str(self.file), ip=ip, transport=transport, key=b"boot")
        self.stderr = folder / "stderr"
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TMPDIR": str(folder),
            "IPYTHONDIR": str(folder / "ipython"),
            "MPLCONFIGDIR": str(folder / "matplotlib"),
            "OPENBLAS_NUM_THREADS": "1",
            "CELLGATE_PRELOAD": preload,
        }
        with self.stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [PYTHON, "-B", AGENT, "-f", self.file],
                cwd=self.home,
                env=env,
                stdin=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )
        self.client = None
        self.strays = []

    def connect(self):
        """Connect as the gateway does after a restore: new sockets and a new identity."""
        if self.client:
            self.client.stop_channels()
        self.client = BlockingKernelClient(connection_file=str(self.file))
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        deadline = time.monotonic() + WAIT_S
        while True:
            assert self.process.poll() is None, self.stderr.read_text()
            assert time.monotonic() < deadline
            probe = self.client.kernel_info()
            self.reply(probe)
            with contextlib.suppress(queue.Empty):
                self.output(probe, wait_s=1)
                return self

    def close(self):
        if self.client:
            self.client.stop_channels()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def send(self, code, metadata=None, subshell=None, **options):
        content = {"code": code, "silent": False, "allow_stdin": True, **options}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        if subshell:
            request["header"]["subshell_id"] = subshell
        self.client.shell_channel.send(request)
        return request["msg_id"]

    def reply(self, msg_id):
        reply = self.client.get_shell_msg(timeout=WAIT_S)
        assert reply["parent_header"]["msg_id"] == msg_id
        return reply["content"]

    def output(self, msg_id, until=None, wait_s=WAIT_S):
        """The request's messages, up to its idle status or the first of the type `until`."""
        messages = []
        while True:
            message = self.client.get_iopub_msg(timeout=wait_s)
            if message["parent_header"].get("msg_id") != msg_id:
                self.strays.append(message)
                continue
            messages.append(message)
            if message["msg_type"] == until or message["content"].get("execution_state") == "idle":
                return messages

    def finish(self, msg_id):
        messages = self.output(msg_id)
        return Cell(self.reply(msg_id), messages)

    def run(self, code, **options):
        cell = self.finish(self.send(code, **options))
        assert cell.reply["status"] == "ok", cell.reply
        return cell

    def value(self, expression, **options):
        code = f"print(__import__('json').dumps({expression}))"
        return json.loads(self.run(code, **options).text())

    def control(self, kind, content):
        request = self.client.session.msg(kind, content)
        self.client.control_channel.send(request)
        if "key" in content:
            self.client.session.key = content["key"].encode()
        reply = self.client.get_control_msg(timeout=WAIT_S)
        assert reply["parent_header"]["msg_id"] == request["msg_id"]
        assert reply["msg_type"] == kind.replace("_request", "_reply")
        return reply

    def adopt(self, **fields):
        content = {"key": uuid.uuid4().hex, "env": {}, "cpus": 1, "fresh": False, **fields}
        return self.control("cellgate_adopt_request", content)

    def working(self):
        return self.control("cellgate_activity_request", {})["content"]["working"]

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def status(self, field):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field))

    def features(self):
        return self.reply(self.client.kernel_info()).get("supported_features", [])


@contextlib.contextmanager
def launched(preload="", transport="ipc"):
    # pytest's own folders can be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="agent") as folder:
        with contextlib.closing(Kernel(Path(folder), preload, transport)) as kernel:
            yield kernel


@pytest.fixture(scope="module")
def kernel():
    with launched() as kernel:
        yield kernel.connect()


@pytest.fixture
def own_kernel():
    with launched() as kernel:
        yield kernel.connect()


def sockets_at(path):
    return Path("/proc/net/unix").read_text().count(path)


def wait_until(condition):
    deadline = time.monotonic() + WAIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_preloaded_kernel_looks_new_and_plots_inline():
    with launched("numpy, pandas,matplotlib.pyplot") as kernel:
        kernel.connect().adopt(fresh=True, cpus=1.5)
        first = kernel.run("%who_ls")
        assert first.reply["execution_count"] == 1
        assert first.contents("execute_result")[0]["data"]["text/plain"] == "[]"
        kernel.run("import os, sys, threadpoolctl")
        assert kernel.value("['pandas' in sys.modules, os.getenv('CELLGATE_PRELOAD')]") == [
            True,
            None,
        ]
        path = kernel.value("sys.path")
        assert "" in path and not {str(AGENT), str(AGENT.parent)} & set(path)
        plot = kernel.run("import matplotlib.pyplot as plt; plt.plot([1, 2]);")
        assert ["image/png" in c["data"] for c in plot.contents("display_data")] == [True]
        blas = "[p['num_threads'] for p in threadpoolctl.threadpool_info()]"
        assert kernel.value(blas) == [2]
        kernel.adopt(cpus=2, env={"OPENBLAS_NUM_THREADS": "1"})
        assert kernel.value(blas) == [1]


def test_a_failing_preload_is_fatal_and_named():
    with launched("json,no_such_module") as kernel:
        assert kernel.process.wait(WAIT_S) == 1
        assert "cannot preload 'no_such_module'" in kernel.stderr.read_text().splitlines()[-1]


def test_adoption_changes_key_and_session_without_a_status(kernel):
    kernel.run("import multiprocessing; pool = multiprocessing.get_context('fork').Pool(1)")
    old_key = kernel.client.session.key
    before = kernel.adopt(key=old_key.decode())["header"]["session"]
    after = kernel.adopt(key="second")["header"]["session"]
    assert before != after
    assert json.loads(kernel.file.read_text())["key"] == "second"
    kernel.client.session.key = old_key
    kernel.send("forged = True")
    kernel.client.session.key = b"second"
    kernel.strays.clear()
    assert kernel.value("'forged' in globals()") is False
    assert not kernel.strays
    kernel.run("pool.apply(print, ['older child']); pool.terminate()")
    assert Cell({}, kernel.strays).text() == "older child\n"
    assert {m["header"]["session"] for m in kernel.strays} == {after}
    assert kernel.connect().value("1") == 1


@pytest.mark.parametrize("bad", [{"env": {"A=B": "1"}}, {"env": {"A": 1}}, {"cpus": "2"}])
def test_a_bad_adoption_is_answered_with_its_cause(kernel, bad):
    reply = kernel.adopt(**bad)["content"]
    assert reply["status"] == "error" and next(iter(bad)) in reply["evalue"]


def test_only_a_fresh_adoption_reseeds_and_forgets(own_kernel):
    seed = "import random, numpy, multiprocessing as mp; random.seed(1); numpy.random.seed(1)"
    draw = "[random.random(), numpy.random.rand(), mp.current_process().authkey.hex()]"
    own_kernel.run(seed)
    seeded = own_kernel.value(draw)
    own_kernel.run(seed)
    own_kernel.adopt(fresh=False)
    own_kernel.reply(own_kernel.client.kernel_info())
    assert own_kernel.value(draw) == seeded
    own_kernel.run(seed)
    own_kernel.adopt(fresh=True)
    assert own_kernel.run("1").reply["execution_count"] == 1
    history = own_kernel.reply(own_kernel.client.history(hist_access_type="tail", n=10))
    assert [entry[2] for entry in history["history"]] == ["1"]
    assert all(a != b for a, b in zip(own_kernel.value(draw), seeded, strict=True))


def test_the_environment_takes_effect(own_kernel, tmp_path):
    (tmp_path / "extra.py").write_text("")
    env = {"TZ": "XYZ-3", "PYTHONPATH": str(tmp_path), "MKL_NUM_THREADS": "7"}
    own_kernel.adopt(env=env, cpus=2.5)
    own_kernel.run("import extra, os, time")
    state = "[time.strftime('%z'), os.cpu_count(), *map(os.getenv, names)]"
    own_kernel.run("names = 'OMP_NUM_THREADS', 'MKL_NUM_THREADS', 'ONCE'")
    assert own_kernel.value(state) == ["+0300", 3, "3", "7", None]
    once = {"cellgate": {"env": {"TZ": "XYZ-5", "ONCE": "é"}}}
    assert own_kernel.value(state, metadata=once) == ["+0500", 3, "3", "7", "é"]
    own_kernel.adopt(cpus=1)
    assert own_kernel.value(state) == ["+0300", 1, "1", "7", None]
    bad = own_kernel.finish(own_kernel.send("1", metadata={"cellgate": {"env": {"": "x"}}}))
    assert bad.reply["ename"] == "ValueError"


@pytest.mark.parametrize(
    ("start", "stop"),
    [
        ("threading.Thread(target=work).start()", "done = True"),
        ("executor = ThreadPoolExecutor(2); executor.submit(work)", "done = True"),
        ("task = asyncio.ensure_future(asyncio.sleep(999))", "task.cancel()"),
        ("timer = asyncio.get_event_loop().call_later(999, int)", "timer.cancel()"),
    ],
)
def test_activity_follows_the_users_background_work(kernel, start, stop):
    kernel.run(
        "import asyncio, threading, time\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "done = False\ndef work():\n    while not done: time.sleep(0.01)"
    )
    wait_until(lambda: not kernel.working())
    kernel.run(start)
    assert kernel.working()
    kernel.run(stop)
    wait_until(lambda: not kernel.working())


def test_a_burst_loses_nothing_while_the_reader_stalls(kernel):
    msg_id = kernel.send("for i in range(20000): print(i, flush=True)")
    time.sleep(1)
    assert kernel.finish(msg_id).text() == "".join(f"{i}\n" for i in range(20000))


def test_a_huge_write_comes_in_small_messages(kernel):
    cell = kernel.run("print('x' * 10**7, '\\0' * 10**5)")
    assert cell.text() == "x" * 10**7 + " " + "\0" * 10**5 + "\n"
    assert max(len(json.dumps(c)) for c in cell.contents("stream")) <= 256 * 1024


@pytest.mark.parametrize("flood", ["print(str(i) * 10000)", "os.write(1, b'x' * 10000)"])
def test_a_flood_waits_for_its_reader_and_can_be_interrupted(own_kernel, flood):
    iopub = own_kernel.client.iopub_channel.socket
    iopub.setsockopt(zmq.RCVHWM, 10)
    before_kib = own_kernel.status("VmRSS")
    msg_id = own_kernel.send(f"import itertools, os\nfor i in itertools.count(): {flood}")
    for _ in range(1500):
        own_kernel.output(msg_id, until="stream")
    time.sleep(1)
    assert own_kernel.status("VmHWM") - before_kib < 32 * 1024
    # Neither the request nor its reply may wait for the output to be read.
    own_kernel.control("interrupt_request", {})
    assert own_kernel.reply(msg_id)["ename"] == "KeyboardInterrupt"
    assert Cell({}, own_kernel.output(msg_id)).contents("error")


def test_exceptions_from_signal_handlers_tear_no_message(kernel):
    cell = kernel.run(
        "import signal\n"
        "signal.signal(signal.SIGALRM, signal.default_int_handler)\n"
        "for i in range(300):\n"
        "    try:\n"
        "        signal.setitimer(signal.ITIMER_REAL, 0.0003 + i / 1e6)\n"
        "        while True: print('x', flush=True)\n"
        "    except KeyboardInterrupt: pass\n"
        "print('end')"
    )
    assert cell.text().endswith("end\n")


def test_an_interrupt_at_any_moment_leaves_the_kernel_working(own_kernel):
    own_kernel.run("kept = 1")
    for step in range(600):
        own_kernel.client.is_complete("1") if step % 2 else own_kernel.send("1")
        time.sleep(step % 100 / 50_000)
        own_kernel.interrupt()
        probe = own_kernel.client.kernel_info()
        while own_kernel.client.get_shell_msg(timeout=WAIT_S)["parent_header"]["msg_id"] != probe:
            pass
        own_kernel.output(probe)
    assert own_kernel.value("kept") == 1


def test_a_signal_handler_may_print(own_kernel):
    cell = own_kernel.run(
        "import signal, sys, time\n"
        # With an interval, a slow machine would have each tick interrupt the one before.
        "def tick(*_): print('tick'); signal.setitimer(signal.ITIMER_REAL, 0.002)\n"
        "signal.signal(signal.SIGALRM, tick)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.002)\n"
        "sys.stdout.flush_interval = 0.001\n"
        "for i in range(3000): print(i, file=sys.stderr, flush=True)\n"
        "signal.signal(signal.SIGALRM, signal.SIG_IGN);"
    )
    assert cell.text("stderr").split() == [str(i) for i in range(3000)] and "tick" in cell.text()


def test_a_client_that_comes_while_the_lock_is_held_gets_the_output(own_kernel, tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    waiting = f"ctypes.PyDLL(None).system(b'cat {gate}')"
    msg_id = own_kernel.send(f"import ctypes; {waiting}; print('result')")
    with open(gate, "w"):
        own_kernel.client.stop_channels()
        own_kernel.client = BlockingKernelClient(connection_file=str(own_kernel.file))
        own_kernel.client.load_connection_file()
        address = f"{own_kernel.client.ip}-{own_kernel.client.iopub_port}"
        before = sockets_at(address)
        assert own_kernel.client.iopub_channel
        # The connection shows there under the listener's name while it waits to be accepted.
        wait_until(lambda: sockets_at(address) > before)
    assert Cell({}, own_kernel.output(msg_id)).text() == "result\n"


def test_a_subscriber_that_does_not_read_keeps_no_new_client_out(own_kernel):
    own_kernel.client.iopub_channel.socket.setsockopt(zmq.RCVHWM, 1)
    own_kernel.reply(own_kernel.send("import subprocess; flood = subprocess.Popen('yes')"))
    time.sleep(1)
    newcomer = BlockingKernelClient(connection_file=str(own_kernel.file))
    newcomer.load_connection_file()
    try:
        newcomer.kernel_info()
        assert newcomer.get_shell_msg(timeout=WAIT_S)["content"]["status"] == "ok"
    finally:
        newcomer.stop_channels()


def test_bytes_that_are_not_text_are_replaced(kernel):
    assert kernel.run("print('a\\udcff\\ud800b')").text() == "a\ufffd\ufffdb\n"
    assert kernel.run("import os; os.write(1, b'\\xffz')").text() == "\ufffdz"
    assert kernel.finish(kernel.send("raise OSError('\\ud800')")).reply["evalue"] == "\ufffd"


@pytest.mark.parametrize(
    ("code", "stream", "text"),
    [
        ("os.system('echo é >&2')", "stderr", "é\n"),
        ("subprocess.run(['echo', 'a'], stdout=sys.stdout)", "stdout", "a\n"),
        ("ctypes.CDLL(None).printf(b'from C')", "stdout", "from C"),
        ("p = fork.Process(target=print, args=['y' * 99999]); p.start(); p.join()", "stdout", None),
    ],
)
def test_output_from_outside_python_arrives_before_idle(kernel, code, stream, text):
    kernel.run("import ctypes, multiprocessing, os, subprocess, sys")
    kernel.run("fork = multiprocessing.get_context('fork')")
    for _ in range(10):
        assert kernel.run(code).text(stream) == (text or "y" * 99999 + "\n")


def test_output_comes_without_a_flush_while_the_cell_runs(kernel):
    msg_id = kernel.send("import time; print('early'); time.sleep(999)")
    kernel.output(msg_id, until="stream")
    kernel.interrupt()
    assert kernel.finish(msg_id).reply["ename"] == "KeyboardInterrupt"


def test_a_thread_keeps_its_cell_and_a_pool_follows_its_work(kernel):
    first = kernel.send(
        "import threading\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "go = threading.Event(); executor = ThreadPoolExecutor(1); executor.submit(int)\n"
        "thread = threading.Thread(target=lambda: go.wait() and print('late')); thread.start()"
    )
    kernel.finish(first)
    kernel.strays.clear()
    second = kernel.run("go.set(); thread.join(); executor.submit(print, 'mine').result()")
    assert second.text() == "mine\n"
    assert Cell({}, kernel.strays).text() == "late\n"
    assert {m["parent_header"]["msg_id"] for m in kernel.strays} == {first}


@pytest.mark.parametrize("code", ["input()", "breakpoint()\n1", "import pdb; pdb.set_trace()\n1"])
def test_end_of_input_ends_a_prompt(kernel, code):
    msg_id = kernel.send(code)
    kernel.client.get_stdin_msg(timeout=WAIT_S)
    kernel.client.input("\x04")
    kernel.finish(msg_id)
    msg_id = kernel.send("print(input('name? '))")
    assert kernel.client.get_stdin_msg(timeout=WAIT_S)["content"]["prompt"] == "name? "
    kernel.client.input("Ada")
    assert kernel.finish(msg_id).text() == "Ada\n"


def test_an_error_aborts_only_the_cells_already_queued(kernel):
    failing = kernel.send("input(); import time; time.sleep(0.3); 1 / 0")
    queued = kernel.send("1")
    kernel.client.get_stdin_msg(timeout=WAIT_S)
    kernel.client.input("")
    assert kernel.finish(failing).reply["status"] == "error"
    assert kernel.finish(queued).reply["status"] == "aborted"
    kernel.run("1")


def test_an_error_aborts_a_queued_cell_that_no_socket_could_hold(kernel):
    failing = kernel.send("import time; time.sleep(0.5); 1 / 0")
    queued = [kernel.send("#" + "x" * size) for size in (5_000_000, 1)]
    assert kernel.finish(failing).reply["status"] == "error"
    assert [kernel.finish(each).reply["status"] for each in queued] == ["aborted"] * 2


def test_a_request_and_its_reply_may_be_larger_than_the_sockets(kernel):
    code = f"text = '{'x' * 5_000_000}'"
    reply = kernel.run(code, store_history=False, user_expressions={"text": "text"}).reply
    assert reply["user_expressions"]["text"]["data"]["text/plain"] == code[len("text = ") :]


def test_each_subscriber_gets_only_its_topics(kernel):
    with zmq.Context() as context, context.socket(zmq.SUB) as streams:
        streams.rcvtimeo, streams.linger = WAIT_S * 1000, 0
        streams.connect(f"ipc://{kernel.client.ip}-{kernel.client.iopub_port}")
        streams.subscribe(b"stream.stderr")
        assert b"iopub_welcome" in streams.recv_multipart()[3]
        cell = kernel.run("import sys; print('out', flush=True); print('err', file=sys.stderr)")
        assert cell.text() == "out\n" and cell.text("stderr") == "err\n"
        assert json.loads(streams.recv_multipart()[-1]) == {"name": "stderr", "text": "err\n"}


@pytest.mark.parametrize("channel", ["shell", "iopub"])
@pytest.mark.parametrize("sent", [b"", b"\xff\0\0", bytes(500), b"\xff" * 500])
def test_a_peer_that_is_not_zeromq_disturbs_nobody(kernel, channel, sent):
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(f"{kernel.client.ip}-{getattr(kernel.client, f'{channel}_port')}")
        stranger.sendall(sent)
        assert kernel.value("1") == 1
    assert kernel.value("2") == 2


def test_the_kernel_also_listens_on_tcp():
    with launched(transport="tcp") as kernel:
        assert kernel.connect().value("6 * 7") == 42


def test_await_context_variables_completion_and_widgets(kernel):
    kernel.run("import asyncio, contextvars; v = contextvars.ContextVar('v'); v.set(4)")
    assert kernel.run("print(await asyncio.sleep(0, v.get()))").text() == "4\n"
    assert "asyncio" in kernel.reply(kernel.client.complete("asynci"))["matches"]
    cell = kernel.run("import ipywidgets; slider = ipywidgets.IntSlider()")
    update = {"method": "update", "state": {"value": 7}, "buffer_paths": []}
    content = {"comm_id": cell.contents("comm_open")[-1]["comm_id"], "data": update}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", content))
    assert kernel.value("slider.value") == 7


def test_recursion_takes_no_fresh_memory_each_time(kernel):
    kernel.run(
        "import resource\n"
        "def down(n): return n and down(n - 1)\n"
        "def faults(): return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt\n"
        "before = faults()\n"
        "for _ in range(300): down(600)\n"
        "taken = faults() - before"
    )
    assert kernel.value("taken") < 300


def test_a_subshell_made_during_a_cell_runs_beside_it(own_kernel):
    assert "kernel subshells" in own_kernel.features()
    waiting = own_kernel.send("import threading; go = threading.Event(); print(1); go.wait()")
    own_kernel.output(waiting, until="stream")
    subshell = own_kernel.control("create_subshell_request", {})["content"]["subshell_id"]
    assert own_kernel.value("go.is_set()", subshell=subshell) is False
    own_kernel.interrupt()
    assert own_kernel.finish(waiting).reply["status"] == "error"
    assert own_kernel.value("2") == 2
    wait_until(lambda: not own_kernel.working())


def test_the_debugger_stops_at_a_breakpoint(own_kernel):
    def debug(command, **arguments):
        content = {"type": "request", "seq": next(numbers), "command": command}
        reply = own_kernel.control("debug_request", {**content, "arguments": arguments})["content"]
        assert reply["success"], reply
        return reply.get("body")

    numbers = iter(range(1, 99))
    code = "a = 1\nb = 2\n"
    debug("initialize", clientID="test", adapterID="", pathFormat="path", linesStartAt1=True)
    debug("attach")
    source = {"path": debug("dumpCell", code=code)["sourcePath"]}
    debug("setBreakpoints", source=source, breakpoints=[{"line": 2}])
    debug("configurationDone")
    msg_id = own_kernel.send(code)
    while (event := own_kernel.client.get_iopub_msg(timeout=WAIT_S)["content"]).get(
        "event"
    ) != "stopped":
        pass
    debug("continue", threadId=event["body"]["threadId"])
    assert own_kernel.finish(msg_id).reply["status"] == "ok"


def test_a_module_uploaded_later_is_importable(kernel):
    assert kernel.finish(kernel.send("import uploaded")).reply["status"] == "error"
    times = kernel.home.stat()
    (kernel.home / "uploaded.py").write_text("")
    os.utime(kernel.home, ns=(times.st_atime_ns, times.st_mtime_ns))
    kernel.run("import uploaded")


def test_exit_does_not_wait_for_threads(own_kernel):
    own_kernel.run(
        "import atexit, pathlib, threading, time\n"
        "atexit.register(pathlib.Path('left').touch)\n"
        "threading.Thread(target=time.sleep, args=[999]).start()\n"
        "exit()"
    )
    assert own_kernel.process.wait(WAIT_S) == 0
    assert (own_kernel.home / "left").exists()


def test_an_unknown_subshell_is_answered(own_kernel):
    unknown = own_kernel.finish(own_kernel.send("1", subshell="none"))
    assert unknown.reply["status"] == "error"
    assert own_kernel.value("2") == 2


def test_a_shutdown_request_ends_the_process_quietly(own_kernel):
    own_kernel.control("shutdown_request", {"restart": False})
    assert own_kernel.process.wait(WAIT_S) == 0
    assert "Traceback" not in own_kernel.stderr.read_text()


class TestConformance(jupyter_kernel_test.KernelTests):
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    completion_samples = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ["1", "def f():\n    pass\n\n"]
    incomplete_code_samples = ["def f():"]
    invalid_code_samples = ["import = 7"]
    code_page_something = "zip?"
    code_generate_error = "raise OSError"
    code_execute_result = [{"code": "1 + 2", "result": "3"}]
    code_display_data = [{"code": "display({'text/html': 'a'}, raw=True)", "mime": "text/html"}]
    code_history_pattern = "1 + 2*"
    # IPython reports a range of the present session under the number 0, which that test refuses.
    supported_history_operations = ("tail", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"

    @classmethod
    def setUpClass(cls):
        cls.cleanup = contextlib.ExitStack()
        cls.kc = cls.cleanup.enter_context(launched()).connect().client

    @classmethod
    def tearDownClass(cls):
        cls.cleanup.close()
