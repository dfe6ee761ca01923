"""Sessions that rest: paused, frozen or hibernated, on request, by timers or for memory."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from footprint import settle
from harness import at_once, refusal, wait_for

COUNTER = (
    "import itertools, threading, time\n"
    "def count():\n"
    "    for n in itertools.count(): open('count', 'a').write('.'); time.sleep(0.01)\n"
    "threading.Thread(target=count, daemon=True).start()"
)


@pytest.fixture(scope="module")
def untimed(module_gateway):
    return module_gateway("--freeze-after", "never", "--hibernate-after", "never")


@pytest.fixture(scope="module")
def timed(module_gateway):
    return module_gateway("--freeze-after", 0.2, "--hibernate-after", 2)


def test_pause_stops_all_cpu_use_and_resume_goes_on(untimed):
    with untimed.create() as session:
        session.run(COUNTER)
        assert not untimed.footprint.is_still()
        assert session.act("pause")["state"] == session.act("pause")["state"] == "paused"
        assert untimed.footprint.is_still()
        assert session.act("resume")["state"] == "idle"
        count = len(session.download("count"))
        wait_for(lambda: len(session.download("count")) > count)
        session.act("pause")
        assert session.value("threading.active_count()") > 1
        assert session.state == "idle"


def test_pause_holds_a_running_cell_and_its_time_out(untimed):
    with untimed.create() as session:
        cell = session.begin("while True: pass", timeout=1.5)
        session.act("pause")
        assert untimed.footprint.is_still()
        time.sleep(1.2)
        assert session.execution(cell)["status"] == "running"
        session.act("resume")
        assert session.finish(cell)["status"] == "timeout"


def test_a_hibernated_session_holds_no_memory_and_wakes_whole(untimed):
    with untimed.create(env={"A": "b"}) as session:
        count = session.run(
            "import os, subprocess\nx = os.urandom(16).hex()\n"
            "log = open('log', 'w'); log.write('one '); log.flush()\n"
            "open('/tmp/scratch', 'w').write(x)\n"
            "child = subprocess.Popen(['cat'], stdin=-1, stdout=-1)"
        )["execution_count"]
        x = session.value("x")
        for _ in range(2):
            described = session.act("hibernate")
            assert (described["state"], described["usage"]["memory_mb"]) == ("hibernated", 0)
            assert not settle(untimed.footprint.sandbox_processes)
            assert session.download("log") == b"one "
            assert session.act("hibernate")["state"] == "hibernated"
            assert session.act("resume")["state"] == "idle"
        session.act("hibernate")
        result = session.run("log.write('two'); log.close()")
        assert (result["execution_count"], result["state_lost"]) == (count + 2, False)
        assert session.value("[x, open('/tmp/scratch').read(), os.environ['A']]") == [x, x, "b"]
        assert session.value("child.communicate(b'echo')[0].decode()") == "echo"
        assert session.download("log") == b"one two"


def test_cells_that_race_with_hibernation_each_run_once(untimed):
    def add():
        for _ in range(20):
            assert not session.run("n += 1")["state_lost"]

    def rest(action):
        for _ in range(3):
            assert untimed.post(f"{session.path}/{action}").status_code in (200, 409)
            session.act("resume")

    with untimed.create() as session:
        session.run("n = 0")
        at_once(lambda job: job(), [add, add, lambda: rest("hibernate"), lambda: rest("pause")])
        assert session.value("n") == 40


def test_a_restart_is_no_death_and_a_later_cell_ends_a_pause_that_waited_for_it(untimed):
    with untimed.create() as session, ThreadPoolExecutor() as pool:
        restart = pool.submit(session.act, "restart")
        wait_for(lambda: session.state != "idle" or restart.done(), "the restart")
        before = session.describe()
        assert before["state"] != "dead"
        pause = pool.submit(session.act, "pause")
        wait_for(lambda: session.describe()["last_activity"] != before["last_activity"])
        assert session.value("6 * 7") == 42
        restart.result(), pause.result()


def test_a_busy_session_is_not_checkpointed(untimed):
    with untimed.create() as session:
        cell = session.begin("import time; time.sleep(1000)")
        assert "busy" in refusal(untimed.post(f"{session.path}/hibernate"), 409)["code"]
        assert session.execution(cell)["status"] == "running"


def test_an_idle_session_freezes_then_hibernates(timed):
    with timed.create() as session:
        session.run("x = 42")
        wait_for(lambda: session.describe()["frozen"], "the session to freeze")
        assert session.value("x") == 42
        session.wait_for_state("hibernated")
        assert session.value("x") == 42


def test_a_frozen_session_whose_files_are_used_still_hibernates(timed):
    with timed.create() as session:
        wait_for(lambda: session.describe()["frozen"], "the session to freeze")
        session.upload("file", b"data")
        session.wait_for_state("hibernated")


def test_background_work_keeps_a_session_running(timed):
    wait = "while not os.path.exists('stop'): time.sleep(0.02)"
    jobs = [
        f"def job():\n    {wait}\nthreading.Thread(target=job).start()",
        "child = subprocess.Popen('until [ -e stop ]; do sleep 0.05; done', shell=True)",
    ]

    def check(job):
        with timed.create() as session:
            session.run(f"import os, subprocess, threading, time\n{job}")
            end = time.monotonic() + 2.5
            while time.monotonic() < end:
                described = session.describe()
                assert (described["state"], described["frozen"]) == ("idle", False), job
                time.sleep(0.1)
            session.upload("stop", b"")
            session.wait_for_state("hibernated")

    at_once(check, jobs)


def test_under_memory_pressure_the_least_recently_used_hibernates(start_gateway):
    gateway = start_gateway("--memory-budget-mb", 1000)
    older, newer, greedy = (gateway.create() for _ in range(3))
    newer.run("x = b'x' * (200 << 20)")
    older.run("x = 1")

    def used():
        return sum(each.describe()["usage"]["memory_mb"] for each in (older, newer, greedy))

    assert used() < 1000
    greedy.begin(f"x = b'x' * ({int(1100 - used())} << 20)\n__import__('time').sleep(1000)")
    newer.wait_for_state("hibernated")
    assert (older.state, greedy.state) == ("idle", "busy")
    greedy.delete()
    assert newer.value("len(x)") == 200 << 20
