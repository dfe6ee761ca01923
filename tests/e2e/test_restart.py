"""Cells that are running when the gateway is stopped or killed."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import websocket
from frontend import Closed, Socket, of_type, parent_of, printed, state_of
from harness import wait_for

ENDS = pytest.mark.parametrize("end", ["stop", "kill"])
# It prints until the file `go` is there, so it is running whenever the gateway ends.
COUNT = """import os, time
n = 0
while not os.path.exists('go'):
    print(n, 'x' * {width}, flush=True); n += 1; time.sleep({pause})
n"""
AWAIT_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"


def lines(count, width=0):
    return "".join(f"{n} {'x' * width}\n" for n in range(count))


def restart(gateway, end):
    getattr(gateway, end)()
    gateway.start()


def ends_in_audit(session):
    page = session.client.call("GET", f"/v1/audit?session={session.id}&event=execute.end")
    return [(each["details"]["id"], each["details"]["status"]) for each in page["records"]]


def reconnect(session, old):
    """Reads what is left on a socket of the gateway before, and goes on with a new one."""
    with contextlib.suppress(Closed, websocket.WebSocketException, ConnectionError):
        while True:
            old.receive()
    old.drop()
    new = Socket(session, name=old.name)
    new.seen = old.seen
    return new


@ENDS
def test_detached_cells_run_on_with_every_line_once(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    first = session.submit(COUNT.format(width=0, pause=0.002))
    second = session.submit("input() + str(n > 0)", stdin=["is "])
    for _ in range(2):
        size = len(session.execution(first)["stdout"])
        wait_for(lambda size=size: len(session.execution(first)["stdout"]) > size, "more lines")
        restart(gateway, end)
        assert session.state == "busy"
    session.upload("go", b"")
    result = session.finish(first)
    assert (result["status"], result["state_lost"], result["stderr"]) == ("ok", False, "")
    assert result["stdout"] == lines(int(result["result"]))
    assert session.finish(second)["result"] == "'is True'"
    assert ends_in_audit(session) == [(first, "ok"), (second, "ok")]


def test_a_result_is_kept_from_the_moment_of_its_audit_record(start_gateway):
    gateway = start_gateway()
    session = gateway.create()
    cell = session.submit("x = globals().get('x', 0) + 1; x")
    wait_for(lambda: ends_in_audit(session))
    restart(gateway, "kill")
    assert session.execution(cell)["result"] == "1"
    assert ends_in_audit(session) == [(cell, "ok")]
    assert session.value("x") == 1


def test_a_large_cell_that_was_half_sent_runs_once(start_gateway):
    gateway = start_gateway()
    session = gateway.create()
    session.run("runs = 0")
    pids = gateway.footprint.sandbox_processes()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    cell = session.submit(f"runs += 1; len('{'x' * 3_000_000}')")
    wait_for(lambda: session.execution(cell)["status"] == "running")
    gateway.kill()
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    gateway.start()
    assert session.finish(cell)["result"] == "3000000"
    assert session.value("runs") == 1


@ENDS
def test_a_frontend_gets_every_message_once_and_its_replies(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    socket = Socket(session)
    first = socket.submit(COUNT.format(width=3000, pause=0.001))
    second = socket.submit("print('second')")
    for _ in range(3):
        for _ in range(30):
            socket.until("stream", first)
        restart(gateway, end)
        socket = reconnect(session, socket)
    session.upload("go", b"")
    answers = socket.finish(first)
    [result] = of_type(answers, "execute_result")
    assert printed(answers) == lines(int(result["data"]["text/plain"]), 3000)
    assert printed(socket.finish(second)) == "second\n"
    assert [each["status"] for each in of_type(socket.seen, "execute_reply")] == ["ok", "ok"]
    ids = [each["header"]["msg_id"] for each in socket.seen]
    assert len(ids) == len(set(ids))
    assert not printed(socket.seen, "stderr")
    assert [status for _, status in ends_in_audit(session)] == ["ok", "ok"]
    socket.drop()


@ENDS
def test_a_frontend_that_was_away_gets_what_it_missed(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    for _ in range(3):
        Socket(session).drop()
    with Socket(session) as socket:
        # More than a journal holds before it is written anew.
        cell = socket.submit(AWAIT_GO + "for n in range(100): print(n, 'x' * 100000, flush=True)")
        socket.until("execute_input", cell)
    wait_for(lambda: session.describe()["connections"] == 0)
    session.upload("go", b"")
    session.wait_for_state("idle")
    restart(gateway, end)
    assert (gateway.state_dir / "gateway/journal" / session.id).stat().st_size < 25_000_000
    with Socket(session, name=socket.name) as again:
        assert printed(again.finish(cell)) == lines(100, 100000)
        assert not of_type(again.seen, "execute_input")


@ENDS
def test_a_prompt_can_be_answered_after_the_restart(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    socket = Socket(session)
    cell = socket.submit("import getpass; print(getpass.getpass().upper())")
    prompt = socket.until("input_request")
    restart(gateway, end)
    with reconnect(session, socket) as socket:
        socket.answer(prompt, "a password")
        assert printed(socket.finish(cell)) == "A PASSWORD\n"
        assert len(of_type(socket.seen, "input_request")) == 1
        journal = (gateway.state_dir / "gateway/journal" / session.id).read_bytes()
        assert b"A PASSWORD" in journal and b"a password" not in journal


@ENDS
def test_a_frontend_that_is_behind_loses_nothing_with_its_socket(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    socket = Socket(session)
    cell = socket.submit("for n in range(300): print(n, 'x' * 10000, flush=True)")
    socket.until("execute_input", cell)
    session.wait_for_state("idle")
    restart(gateway, end)
    # This has Linux reset the connection, and discard what the old socket had not sent.
    with contextlib.suppress(OSError):
        socket.raw.ping()
    with reconnect(session, socket) as socket:
        assert printed(socket.finish(cell)) == lines(300, 10000)


@pytest.mark.heavy
def test_a_kill_just_as_a_hibernated_cell_goes_on_repeats_none_of_it(start_gateway):
    # Without root, the workspace is a folder that the test can watch.
    gateway = start_gateway("--preload=", user="nobody")
    session = gateway.create()
    logged = "print(n, file=open('log', 'a'), flush=True)"
    cell = session.begin(
        COUNT.format(width=0, pause=0.001).replace("    print", f"    {logged}; print")
    )
    log = wait_for(lambda: next(gateway.state_dir.glob("volumes/*/workspace/log"), None))
    gateway.stop()
    size = log.stat().st_size

    def goes_on_after_a_moment():
        os.kill(gateway.pid, signal.SIGCONT)
        time.sleep(0.001)
        os.kill(gateway.pid, signal.SIGSTOP)
        time.sleep(0.1)
        return log.stat().st_size > size

    gateway.start()
    wait_for(goes_on_after_a_moment)
    restart(gateway, "kill")
    size = log.stat().st_size
    wait_for(lambda: log.stat().st_size > size + 200)
    session.upload("go", b"")
    count = int(session.finish(cell)["result"])
    assert log.read_text().split() == [str(n) for n in range(count)]


@ENDS
@pytest.mark.parametrize("last_line, x", [("1 / 0", 1), ("pass", 2)])
def test_rollback_on_error_holds_for_a_detached_cell(start_gateway, end, last_line, x):
    gateway = start_gateway()
    session = gateway.create()
    session.run("x = 1; open('x', 'w').write('1')")
    code = f"x = 2; open('x', 'w').write('2')\n{AWAIT_GO}{last_line}"
    cell = session.begin(code, rollback_on_error=True)
    restart(gateway, end)
    session.upload("go", b"")
    assert session.finish(cell)["rolled_back"] == (x == 1)
    assert session.value("x, open('x').read()") == [x, str(x)]
    wait_for(lambda: len(os.listdir(gateway.state_dir / "snapshots")) == 1, "the guard to go")


@ENDS
def test_a_cell_whose_caller_waited_is_interrupted_and_rolled_back(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    session.run("x = 1")
    code = f"x = 2; open('begun', 'w').close()\n{AWAIT_GO}"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(session.execute, code, rollback_on_error=True)
        wait_for(lambda: gateway.get(f"{session.path}/files/begun").ok)
        restart(gateway, end)
    assert gateway.get(f"{session.path}/files/begun").status_code == 404
    session.upload("after", b"")
    assert session.value("x, __import__('os').listdir()") == [1, ["after"]]
    _, (cell, status), _ = ends_in_audit(session)
    stored = session.execution(cell)
    assert (status, stored["status"], stored["rolled_back"]) == ("interrupted", "interrupted", True)
    if end == "stop":
        assert call.result() == stored
    else:
        assert isinstance(call.exception(), requests.ConnectionError)


@ENDS
def test_a_time_out_and_a_pause_hold(start_gateway, end):
    gateway = start_gateway()
    session = gateway.create()
    cell = session.begin(f"x = 1\n{AWAIT_GO}", timeout=3)
    session.act("pause")
    restart(gateway, end)
    assert session.state == {"stop": "hibernated", "kill": "paused"}[end]
    assert session.execution(cell)["status"] == "running"
    session.act("resume")
    result = session.finish(cell)
    assert (result["status"], result["stdout"]) == ("timeout", "begun\n")
    assert session.value("x") == 1


def test_after_a_reboot_running_cells_say_that_they_died(start_gateway):
    gateway = start_gateway()
    detached, attended = gateway.create(), gateway.create()
    cells = [detached.begin(AWAIT_GO), detached.submit("open('ran', 'w')")]
    socket = Socket(attended)
    request = socket.submit(AWAIT_GO)
    socket.until("execute_input")
    gateway.kill()
    gateway.footprint.reboot()
    gateway.start()
    results = [detached.finish(cell) for cell in cells]
    assert [(each["status"], each["stdout"]) for each in results] == [
        ("died", "begun\n"),
        ("died", ""),
    ]
    assert detached.value("__import__('os').listdir()") == []
    with reconnect(attended, socket) as socket:
        assert of_type(socket.finish(request), "error")[0]["ename"] == "KernelDied"


def test_a_kernel_that_is_slow_to_answer_the_new_gateway_is_not_destroyed(start_gateway):
    gateway = start_gateway()
    idle, busy = gateway.create(), gateway.create()
    idle.run("x = 42")
    cell = busy.begin(f"{AWAIT_GO}42")
    pids = gateway.footprint.sandbox_processes()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    gateway.flags += ["--start-timeout", 2]
    restart(gateway, "kill")
    wait_for(
        lambda: all(re.search(f"not_woken.*{s.id}", gateway.log) for s in (idle, busy)),
        "both to fail",
    )
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    busy.upload("go", b"")
    assert busy.finish(cell)["result"] == "42"
    assert wait_for(lambda: idle.execute("x")["result"]) == "42"


def test_a_detached_cell_that_cannot_be_kept_is_refused(start_gateway):
    gateway = start_gateway()
    session = gateway.create()
    journals = gateway.state_dir / "gateway/journal"
    journals.chmod(0o500)
    refused = gateway.post(f"{session.path}/execute", json={"code": "x = 1", "wait": False})
    assert refused.status_code == 500 and "journal" in refused.text
    assert session.value("'x' in globals()") is False
    journals.chmod(0o700)
    assert session.finish(session.submit("6 * 7"))["result"] == "42"


def test_a_kernel_that_runs_out_of_memory_says_so_in_the_cell(gateway):
    with gateway.create(limits={"memory_mb": 256}) as session, Socket(session) as socket:
        cell = socket.submit("x = []\nwhile True: x.append(b'x' * 2**24)")
        [error] = of_type(socket.finish(cell), "error")
        assert "out of memory: limit 256 MB" in error["traceback"][0]
        kinds = [
            state_of(each) or each["header"]["msg_type"]
            for each in socket.seen
            if parent_of(each) == cell
        ]
        assert kinds[-3:] == ["error", "execute_reply", "idle"]
