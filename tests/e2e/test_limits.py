"""A greedy cell hurts only its own session, and its caller is told why. Each loop here ends far
past the limit, so that a limit that fails does not take the machine down."""

import pytest


@pytest.fixture(scope="module")
def bystander(gateway):
    with gateway.create() as session:
        session.run("x = 42")
        yield session


@pytest.fixture(autouse=True)
def the_bystander_is_unharmed(bystander):
    yield
    assert bystander.value("x") == 42


@pytest.mark.parametrize(
    "code",
    [
        "hoard = [b'x' * 2**24 for _ in range(128)]",
        "import os\nif not os.fork(): hoard = b'x' * 2**31; os._exit(0)\nos.wait()",
    ],
)
def test_memory(gateway, code):
    with gateway.create(limits={"memory_mb": 256}) as session:
        session.run("open('kept', 'w').write('file')")
        result = session.execute(code)
        assert (result["status"], result["state_lost"]) == ("died", True)
        assert result["error"]["evalue"] == "out of memory: limit 256 MB"
        assert "out of memory" in session.describe()["exit_reason"]
        assert session.value("open('kept').read()") == "file"


def test_a_session_may_have_more_memory_than_its_template(gateway):
    with gateway.create(limits={"memory_mb": 2048}) as session:
        session.run("hoard = b'x' * (1100 << 20)")
        assert session.describe()["usage"]["memory_mb"] > 1100


def test_cpu(gateway, bystander):
    with gateway.create(limits={"cpus": 0.25}) as session:
        before = session.describe()["usage"]["cpu_seconds"]
        cell = session.begin("while True: pass", timeout=1.5)
        assert bystander.value("x") == 42
        result = session.finish(cell)
        used = session.describe()["usage"]["cpu_seconds"] - before
        assert result["status"] == "timeout"
        assert 0 < used < 0.25 * result["duration_ms"] / 1000 + 0.3


@pytest.mark.parametrize(
    "start, error",
    [
        ("subprocess.Popen(['sleep', '1000'])", "BlockingIOError"),
        ("threading.Thread(target=time.sleep, args=[1000]).start()", "RuntimeError"),
    ],
)
def test_processes_and_threads(gateway, start, error):
    with gateway.create(limits={"processes": 40}) as session:
        result = session.execute(
            f"import subprocess, threading, time\nfor n in range(400): {start}"
        )
        assert (result["status"], result["error"]["ename"]) == ("error", error)
        assert 10 < session.value("n") < 40
        raised = session.execute(
            "import resource; resource.setrlimit(resource.RLIMIT_NPROC, (4000, 4000))"
        )
        assert raised["status"] == "error"


def test_processes_that_all_spawn(gateway):
    with gateway.create(limits={"processes": 40}) as session:
        session.run("import os")
        result = session.execute(
            "os.system('f() { [ $1 = 0 ] || { f $(($1-1)) & f $(($1-1)) & }; sleep 1000; }; f 8')",
            timeout=2,
        )
        assert "fork" in result["stderr"].lower()


def test_scratch_folders_have_a_size(session):
    sizes = session.value(
        "[__import__('shutil').disk_usage(path).total for path in ('/tmp', '/dev/shm')]"
    )
    assert all(0 < size < 16 << 30 for size in sizes)


@pytest.mark.parametrize("cpus, threads", [(0.5, 1), (1, 1), (2, 2)])
def test_thread_pools_follow_the_cpu_limit(gateway, cpus, threads):
    with gateway.create(limits={"cpus": cpus}) as session:
        session.run("import numpy, os, threadpoolctl")
        assert (
            session.value("[os.cpu_count(), int(os.environ['OMP_NUM_THREADS'])]") == [threads] * 2
        )
        pools = session.value("[pool['num_threads'] for pool in threadpoolctl.threadpool_info()]")
        assert set(pools) == {threads}
