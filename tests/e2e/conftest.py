"""Fixtures. Every gateway's teardown fails on a crash, a sanitizer report or anything left behind.

gateway         shared by all the tests of a worker, with a pool; leave its settings alone
session         a fresh session on it
start_gateway   start_gateway(*flags, config=..., ...) gives a gateway that lasts for one test
module_gateway  the same, for a fixture with module scope
"""

import contextlib
import fcntl
import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "footprint")

from harness import WAIT_S, Gateway  # noqa: E402

LOG_TAIL_BYTES = 6000
live_gateways = []


@pytest.fixture(scope="session")
def prepared_state(tmp_path_factory):
    """A state folder in which the default template has booted. The workers share it, and so do
    runs that name one path in CELLGATE_PREPARED_STATE."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    prepared = Path(os.environ.get("CELLGATE_PREPARED_STATE", base / "prepared-state"))
    with open(f"{prepared}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prepared.exists():
            with contextlib.closing(Gateway("--start-timeout", WAIT_S)) as first:
                first.start().wait_for_pool()
                first.stop()
                subprocess.run(["cp", "-a", first.state_dir, prepared], check=True)
    return prepared


@contextlib.contextmanager
def gateway_factory(request):
    with contextlib.ExitStack() as stack:

        def start(*flags, prepared=True, started=True, **options):
            """Takes the arguments of Gateway. With `prepared`, an unchanged python3 template need
            not boot. A template of the test's own boots sooner with an empty `preload`."""
            copy = prepared and not options.get("user")
            state = request.getfixturevalue("prepared_state") if copy else None
            made = Gateway(*flags, prepared=state, **options)
            stack.callback(made.close)
            live_gateways.append(made)
            stack.callback(live_gateways.remove, made)
            return made.start() if started else made

        yield start


@pytest.fixture
def start_gateway(request):
    with gateway_factory(request) as start:
        yield start


@pytest.fixture(scope="module")
def module_gateway(request):
    with gateway_factory(request) as start:
        yield start


@pytest.fixture(scope="session")
def gateway(request):
    with gateway_factory(request) as start:
        yield start("--pool", 2)


@pytest.fixture
def session(gateway):
    with gateway.create() as made:
        yield made


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """own.pem, for 127.0.0.1, with own.key and an unrelated other.key beside it."""
    folder = tmp_path_factory.mktemp("tls")
    for name in ("own", "other"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "own.pem"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for each in live_gateways:
            report.sections.append((f"log of {each.address}", each.log[-LOG_TAIL_BYTES:]))
    return report
