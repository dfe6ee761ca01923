"""Runs the core of the end-to-end suite, unchanged, behind the cluster's Service, and the tests of
this folder after it."""

import importlib
import re
import subprocess

import pytest
from cluster import Deployment, get
from harness import Gateway, wait_for
from node import kubectl

# The modules of tests/e2e. Left out are the tests that start a gateway of their own, and these.
CORE = {
    "test_cells": [],
    "test_commands": ["commands_follow_the_sandbox"],  # It hibernates.
    "test_files": [
        # These two look from the host. test_pods.py has them as they are in a pod.
        "links_and_fifos",
        "a_broken_upload",
        "disk_mb_caps",  # The cluster evicts instead.
        "the_workspace_survives",  # It hibernates.
        "memory_stays_flat",  # It reads the gateway's /proc.
        "five_gibibytes",
    ],
    "test_isolation": ["the_filter_holds_after_a_fork"],
    "test_jupyter_rest": ["a_paused_kernel"],
    "test_jupyter_websocket": ["a_socket_lasts_through_pause"],
    "test_notebooks": ["an_export_follows_a_fork"],
}
# Of the other doors' modules, only these.
SAMPLES = {
    "test_bridge": ["interrupt_restart_and_shutdown"],
    "test_cli": ["cp_copies_a_tree_both_ways", "exec_keeps_the_streams_apart"],
    "test_e2b": ["an_analysis", "a_timeout_interrupts", "files", "signed_urls", "commands"],
    "test_mcp": [
        "the_sdk_runs_an_analysis_and_cancels_a_cell[http",
        "the_sdk_runs_an_analysis_and_cancels_a_cell[stdio-auto",
        "mcp_http_and_a_websocket_share_one_session",
        "the_model_is_told_of_a_timeout",
    ],
}


class Borrowed(pytest.Module):
    def _getobj(self):
        pytest.register_assert_rewrite(self.name)
        return importlib.import_module(self.name)

    def collect(self):
        functions = (test for test in super().collect() if isinstance(test, pytest.Function))
        tests = [test for test in functions if "start_gateway" not in test.fixturenames]
        named = []
        for start in (CORE | SAMPLES)[self.name]:
            found = [test for test in tests if test.name.startswith(f"test_{start}")]
            assert found or self.name in CORE, f"{self.name} has no test_{start}"
            named += found
        return [test for test in tests if (test in named) == (self.name in SAMPLES)]


class Core(pytest.File):
    def collect(self):
        for name in CORE | SAMPLES:
            yield Borrowed.from_parent(
                self, name=name, path=self.path, nodeid=f"{self.nodeid}::{name}"
            )


def pytest_collect_file(file_path, parent):
    return Core.from_parent(parent, path=file_path) if file_path.name == "conftest.py" else None


@pytest.fixture(scope="session")
def gateway():
    made = Deployment()
    made.replicas()
    yield made
    Gateway.clear(made)

    def only_the_pool():
        left = get("pods,pvc", "-l", "cellgate/state!=spare")["items"]
        return not left and "cellgate-session-" not in kubectl(
            "get", "secrets", "-ncellgate-sessions"
        )

    wait_for(only_the_pool, "the sessions' objects to go")


@pytest.fixture(autouse=True)
def forwarded_port(request, monkeypatch):
    """The MCP SDK sends a token only over TLS or to loopback, so it goes the way of the manual."""
    if request.module.__name__ != "test_mcp" or "stdio" in request.node.name:
        yield
        return
    command = ["kubectl", "port-forward", "-ncellgate", "service/cellgate", ":8888"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        address = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
        monkeypatch.setattr(request.getfixturevalue("gateway"), "address", f"http://{address}")
        yield
        forward.terminate()


@pytest.fixture
def session(gateway):
    with gateway.create() as made:
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        log = kubectl(
            "logs", "-ncellgate", "-lapp.kubernetes.io/name=cellgate", "--tail=15", check=False
        )
        report.sections.append(("the replicas' logs", log))
    return report
