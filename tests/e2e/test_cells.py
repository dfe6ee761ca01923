"""Running cells, with the faults that users of Jupyter gateways meet."""

import base64
import io
import json
import re
import struct

import pandas
import pytest
from harness import at_once, is_sanitized, wait_for

SPIN = "while True: pass"
FLOOD = "while True: print('x' * 10000)"


@pytest.fixture(scope="module")
def shared(gateway):
    """For the tests that leave the kernel well."""
    with gateway.create() as session:
        yield session


def test_a_csv_is_loaded_grouped_and_plotted(session):
    rows = "".join(f"{('north', 'south', 'été')[n % 3]},{n * 7 % 101}\n" for n in range(3000))
    csv = f"region,amount\n{rows}"
    session.upload("sales.csv", csv.encode())
    loaded = session.run("import pandas as pd\nsales = pd.read_csv('sales.csv')\nlen(sales)")
    assert (loaded["result"], loaded["execution_count"]) == ("3000", 1)

    grouped = session.run("totals = sales.groupby('region').amount.sum()\nprint(totals.to_json())")
    expected = pandas.read_csv(io.StringIO(csv)).groupby("region").amount.sum()
    assert json.loads(grouped["stdout"]) == expected.to_dict()

    (figure,) = session.run("totals.plot.bar();")["outputs"]
    png = base64.b64decode(figure["data"]["image/png"])
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    assert min(struct.unpack(">II", png[16:24])) > 200


def test_an_exception_comes_with_its_output_and_a_plain_traceback(shared):
    result = shared.execute("import sys\nprint('out')\nprint('err', file=sys.stderr)\n1 / 0")
    assert (result["status"], result["stdout"], result["stderr"]) == ("error", "out\n", "err\n")
    assert result["error"]["ename"] == "ZeroDivisionError"
    assert "1 / 0" in result["error"]["traceback"]
    assert "\x1b" not in result["error"]["traceback"]
    assert not result["state_lost"]


def test_the_first_output_is_never_lost(gateway):
    for _ in range(4):
        with gateway.create() as session:
            assert session.run("print(1)")["stdout"] == "1\n"
            session.act("restart")
            assert session.run("print(2)")["stdout"] == "2\n"


def test_a_burst_loses_no_line(shared):
    result = shared.run("for i in range(20000): print(i, flush=True)")
    assert result["stdout"].splitlines() == [str(i) for i in range(20000)]
    assert not result["truncated"]


@pytest.mark.measures
def test_a_flood_is_cut_and_holds_nobody_up(start_gateway):
    gateway = start_gateway()
    flooder, other = at_once(lambda _: gateway.create(), range(2))
    before_kb = gateway.memory_kb("VmHWM")

    result = flooder.execute("print('head' + 'x' * 10**8 + 'tail'); 1 / 0")
    assert result["truncated"] and len(result["stdout"]) < 5 << 20
    assert result["stdout"].startswith("headxxx") and result["stdout"].endswith("xxxtail\n")
    assert result["error"]["ename"] == "ZeroDivisionError"

    cell = flooder.begin(FLOOD)
    wait_for(lambda: flooder.execution(cell)["truncated"])
    assert other.value("6 * 7") == 42
    flooder.act("interrupt")
    result = flooder.finish(cell)
    assert (result["status"], result["state_lost"]) == ("interrupted", False)
    assert flooder.run("print('calm')")["stdout"] == "calm\n"
    # The sanitizer holds on to freed memory.
    assert is_sanitized() or gateway.memory_kb("VmHWM") - before_kb < 64 << 10


def test_the_reply_does_not_overtake_the_output(shared):
    for _ in range(3):
        (output,) = shared.run("display({'text/plain': 'x' * 5_000_000}, raw=True)")["outputs"]
        assert output["data"]["text/plain"] == "x" * 5_000_000


def test_11_mib_go_in_and_12_mb_come_out(shared):
    result = shared.run(
        f"big = '{'a' * (11 << 20)}'\ndisplay({{'text/plain': big.ljust(12_000_000)}}, raw=True)"
    )
    assert result["outputs"][0]["data"]["text/plain"] == ("a" * (11 << 20)).ljust(12_000_000)


def test_an_output_over_the_message_limit_is_marked_and_later_ones_arrive(start_gateway):
    session = start_gateway("--max-message-mb", 1).create()
    result = session.run("x = 1; display({'text/plain': 'x' * 2**21}, raw=True); print('after')")
    assert result["truncated"] and result["stdout"] == "after\n"
    assert session.value("x") == 1


def test_a_cell_is_not_aborted_by_the_error_before_it(shared):
    failing = shared.submit("import time; order = [0]; time.sleep(0.2); 1 / 0")
    later = [shared.submit(f"order.append({n})") for n in range(1, 6)]
    assert [shared.finish(cell)["status"] for cell in [failing, *later]] == ["error"] + ["ok"] * 5
    assert shared.value("order") == list(range(6))


def test_prompts_take_the_lines_given_and_then_fail(shared):
    result = shared.execute("a = input('?'); b = input('?'); input('?')", stdin=["één", ""])
    assert result["status"] == "error"
    assert shared.value("[a, b]") == ["één", ""]


@pytest.mark.parametrize(
    "code, statuses",
    [
        ("input()", {"error"}),
        ("import getpass; getpass.getpass()", {"error"}),
        ("breakpoint()", {"ok", "error"}),
        ("import subprocess; subprocess.run(['cat'], check=True)", {"ok"}),
        ("import sys; assert sys.stdin.read() == ''", {"ok"}),
    ],
)
def test_a_prompt_that_nobody_answers_does_not_hang(shared, code, statuses):
    assert shared.execute(code)["status"] in statuses
    assert shared.value("1 + 1") == 2


def test_a_time_out_keeps_the_output_and_the_variables(shared):
    result = shared.execute(f"kept = 5\nprint('partial', flush=True)\n{SPIN}", timeout=1)
    assert (result["status"], result["stdout"]) == ("timeout", "partial\n")
    assert not result["state_lost"]
    assert shared.state == "idle"
    assert shared.value("kept") == 5


def test_an_interrupt_that_comes_too_early_is_repeated(shared):
    for _ in range(10):
        result = shared.execute(SPIN, timeout=0.001)
        assert (result["status"], result["state_lost"]) == ("timeout", False)
    assert shared.value("1 + 1") == 2


def test_an_interrupt_ends_only_the_running_cell(shared):
    shared.act("interrupt")
    running, queued = shared.begin(SPIN), shared.submit("__import__('time').sleep(0.5); 42")
    assert shared.state == "busy"
    shared.act("interrupt")
    assert shared.finish(running)["status"] == "interrupted"
    assert shared.finish(queued)["result"] == "42"


def test_a_kernel_that_ignores_interrupts_is_killed(start_gateway):
    session = start_gateway("--interrupt-grace", 0.3).create()
    session.run("x = 1; open('kept', 'w').write('file')")
    result = session.execute("sum(range(10**12))", timeout=1)
    assert (result["status"], result["state_lost"]) == ("timeout", True)
    assert session.value("['x' in globals(), open('kept').read()]") == [False, "file"]

    # A caller that has left cannot be told, so the next one is, also in a copy.
    with session.client.post(
        f"{session.path}/execute",
        json={"code": "print('begun', flush=True); sum(range(10**12))", "timeout": 0},
        headers={"Accept": "application/x-ndjson"},
        stream=True,
    ) as stream:
        assert any(b"begun" in line for line in stream.iter_lines())
    session.wait_for_state("dead")
    for each in (*session.fork(), session):
        assert [each.run("1")["state_lost"] for _ in range(2)] == [True, False]


def test_an_interrupt_reaches_children_and_orphans_are_reaped(shared):
    shared.run(
        "import glob, os, psutil\n"
        "def sleepers(): return sum(p.name() == 'sleep' for p in psutil.process_iter(['name']))"
    )
    cell = shared.submit("os.system('echo begun; sleep 1000; true')")
    wait_for(lambda: shared.execution(cell)["stdout"])
    shared.act("interrupt")
    assert not shared.finish(cell)["state_lost"]
    shared.run("os.system('sleep 0.01 &')")
    wait_for(lambda: shared.value("sleepers()") == 0, "no sleep, alive or dead")


def test_late_output_is_not_put_under_another_cell(shared):
    shared.run(
        "import threading\ngo = threading.Event()\n"
        "late = threading.Thread(target=lambda: (go.wait(), print('late', flush=True)))\n"
        "late.start()"
    )
    assert shared.run("go.set(); late.join(); print('mine')")["stdout"] == "mine\n"


@pytest.mark.parametrize("code", [r"print('a\udcff')", r"import os; os.write(1, b'a\xff\n')"])
def test_bytes_that_are_not_text_are_repaired(shared, code):
    assert shared.run(code)["stdout"] == "a\ufffd\n"
    assert shared.run("print('später')")["stdout"] == "später\n"


def test_nul_and_huge_integers_pass_through(shared):
    assert shared.run(r"print('a\0b')")["stdout"] == "a\0b\n"
    value = {"n": 2**64, "\0": [0.1, -(10**30)]}
    (output,) = shared.run(f"display({{'application/json': {value!r}}}, raw=True)")["outputs"]
    assert output["data"]["application/json"] == value


def test_a_restart_fails_work_in_flight_and_keeps_the_workspace(session):
    session.run("x = 1")
    cell = session.begin(f"open('runs', 'a').write('1')\nprint('written', flush=True)\n{SPIN}")
    wait_for(lambda: "written" in session.execution(cell)["stdout"])
    assert session.act("restart")["id"] == session.id
    assert session.finish(cell)["status"] == "died"
    result = session.run("'x' in globals(), open('runs').read()")
    assert (result["result"], result["execution_count"]) == ("(False, '1')", 1)


@pytest.mark.parametrize(
    "code, cause", [("os._exit(3)", "3"), ("os.kill(os.getpid(), 11)", "SEGV|[Ss]egmentation")]
)
def test_a_death_is_explained_to_running_and_queued_cells(session, code, cause):
    running = session.begin(f"import os, time\nwhile not os.path.exists('go'): pass\n{code}")
    queued = session.submit("1")
    session.upload("go", b"")
    first, second = session.finish(running), session.finish(queued)
    assert (first["status"], first["state_lost"], second["status"]) == ("died", True, "died")
    assert re.search(cause, first["error"]["evalue"])
    assert second["error"]["evalue"] == first["error"]["evalue"]
    described = session.describe()
    assert described["state"] == "dead" and re.search(cause, described["exit_reason"])
    assert session.value("['os' in globals(), open('go').read()]") == [False, ""]
    assert session.describe()["exit_reason"] is None


def test_a_death_between_cells_is_reported_once(session):
    first = session.execute("x = 1; exit()")
    session.wait_for_state("dead")
    second, third = session.run("'x' in globals()"), session.run("1")
    assert second["result"] == "False"
    assert first["state_lost"] + second["state_lost"] == 1 and not third["state_lost"]


def test_forked_children_can_print(shared):
    result = shared.run(
        "import multiprocessing\n"
        "child = multiprocessing.Process(target=lambda: print('child', flush=True))\n"
        "child.start(); child.join()\n"
        "with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))"
    )
    assert sorted(result["stdout"].splitlines()) == ["[1, 2]", "child"]
